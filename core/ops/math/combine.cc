#include "ops/math/combine.h"

#include <algorithm>
#include <cmath>

#include "ops/math/elementwise.h"

namespace ortolan {
namespace {

template <class T>
T Quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    Require(b != 0, "cannot divide an integer by zero");
    // The lowest integer over -1 overflows, and traps.
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return static_cast<T>(-static_cast<Wrapping<T>>(a));
  }
  return a / b;
}

template <class T>
void Combine(ScalarOp operation, const Stretch& stretch) {
  const T *left = stretch.In<T>(0), *right = stretch.In<T>(1);
  T* y = stretch.Out<T>();
  if constexpr (std::is_same_v<T, float>) {
    Kernels<VectorMath>().combine(operation, left, stretch.steps[0], right, stretch.steps[1], y, stretch.count);
  } else {
    using Number = Wrapping<T>;
    const auto loop = [&](auto function) { std::transform(left, left + stretch.count, right, y, function); };
    switch (operation) {
      case ScalarOp::kAdd: return loop([](Number a, Number b) { return a + b; });
      case ScalarOp::kSubtract: return loop([](Number a, Number b) { return a - b; });
      case ScalarOp::kMultiply: return loop([](Number a, Number b) { return a * b; });
      case ScalarOp::kMax: return loop([](T a, T b) { return ((b > a) | std::isnan(b)) ? b : a; });
      case ScalarOp::kMin: return loop([](T a, T b) { return ((b < a) | std::isnan(b)) ? b : a; });
      default: return loop([](T a, T b) { return Quotient(a, b); });
    }
  }
}

}  // namespace

void CombineInto(const Context& context, ScalarOp operation, const Tensor& a, const Tensor& b, Tensor& y) {
  // Images are bytes, and widening those would cost more than the arithmetic.
  const bool bytes = y.type() == DataType::kUint8 && a.type() == y.type() && b.type() == y.type();
  Dispatch<float, int64_t, int32_t, double, uint64_t, uint8_t>(bytes ? y.type() : ComputedAs(y.type()), [&]<class T> {
    constexpr bool kVectorised = std::is_same_v<T, float>;
    const double cycles = kVectorised ? 0.25 : operation == ScalarOp::kDivide ? 5 : sizeof(T) / 8.0;
    MapElements(context, {&a, &b}, y, {{TypeOf<T>(), TypeOf<T>()}, TypeOf<T>(), cycles, kVectorised},
                [&](const Stretch& stretch) { Combine<T>(operation, stretch); });
  });
}

}  // namespace ortolan
