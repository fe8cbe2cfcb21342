#include <cstring>

#include "providers/cuda/kernels/activation.cuh"
#include "providers/cuda/kernels/elementwise.h"

namespace ortolan::cuda {
namespace {

// Each struct below is a family of operations that share a kernel. All threads run the same operation, so the switch
// costs little compared with the memory traffic.

template <class To>
struct Convert {
  template <class From>
  __device__ static To Apply(const MapProblem& /*problem*/, From a, From /*b*/, From /*c*/) {
    if constexpr (std::is_same_v<From, To>) {
      return a;
    } else {
      const auto x = static_cast<Wide<From>>(a);
      if constexpr (std::is_same_v<To, Boolean>) {
        return x != 0;
      } else if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
        return static_cast<To>(fabsf(x) < 0x1p63F ? static_cast<int64_t>(x) : 0);
      } else {
        return static_cast<To>(static_cast<Wide<To>>(x));
      }
    }
  }
};

struct Select {
  template <class T>
  __device__ static T Apply(const MapProblem& /*problem*/, T a, T b, Boolean c) {
    return c != 0 ? a : b;
  }
};

struct Activation {
  template <class T>
  __device__ static T Apply(const MapProblem& problem, T a, T b, T c) {
    const auto x = static_cast<float>(a), y = static_cast<float>(b);
    const bool gates = problem.form == MapProblem::kGate;
    const float activated = Activate(problem.function, gates ? x : x + y + static_cast<float>(c));
    return static_cast<T>(gates ? activated * y : activated);
  }
};

struct Arithmetic {
  template <class T>
  __device__ static T Quotient(const MapProblem& problem, T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) Report(problem.division_by_zero, a, 0);
      // Dividing the lowest integer by -1 would overflow.
      if (b == 0 || b == static_cast<T>(-1)) return static_cast<T>(0 - static_cast<Wrapping<T>>(a));
    }
    return a / b;
  }

  template <class T>
  __device__ static T Remainder(bool floored, T a, T b) {
    T remainder;
    if constexpr (std::is_integral_v<T>) {
      remainder = b == 0 || b == static_cast<T>(-1) ? 0 : a % b;
    } else {
      remainder = fmodf(a, b);
      if (floored && remainder == 0) return copysignf(0, b);
    }
    return floored && remainder != 0 && (remainder > 0) != (b > 0) ? remainder + b : remainder;
  }

  // Out of line, since it is long and seldom needed.
  [[gnu::noinline]] __device__ static float ComputeSlowly(ScalarOp op, float a, float b) {
    switch (op) {
      case ScalarOp::kPower: return powf(a, b);
      case ScalarOp::kReciprocal: return 1 / a;
      case ScalarOp::kFloor: return floorf(a);
      case ScalarOp::kCeil: return ceilf(a);
      case ScalarOp::kRound: return rintf(a);
      case ScalarOp::kLog1p: return log1pf(a);
      case ScalarOp::kExpm1: return expm1f(a);
      default: return Remainder(op == ScalarOp::kFlooredRemainder, a, b);
    }
  }

  template <class T>
  __device__ static T Compute(const MapProblem& problem, T a, T b) {
    const auto x = static_cast<Wrapping<T>>(a), y = static_cast<Wrapping<T>>(b);
    switch (problem.function.op) {
      case ScalarOp::kAdd: return static_cast<T>(x + y);
      case ScalarOp::kSubtract: return static_cast<T>(x - y);
      case ScalarOp::kMultiply: return static_cast<T>(x * y);
      case ScalarOp::kDivide: return Quotient(problem, a, b);
      case ScalarOp::kMax: return Larger(a, b);
      case ScalarOp::kMin: return Smaller(a, b);
      case ScalarOp::kAbs: return a > 0 ? a : static_cast<T>(0 - x);
      case ScalarOp::kNeg: return static_cast<T>(-x);
      case ScalarOp::kSign: return a > 0 ? 1 : a != a || a == 0 ? a : static_cast<T>(-1);
      case ScalarOp::kPRelu: return a > 0 || a == 0 ? a : static_cast<T>(x * y);
      default: break;
    }
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) Report(problem.division_by_zero, a, 0);
      return Remainder(problem.function.op == ScalarOp::kFlooredRemainder, a, b);
    } else {
      return problem.function.op == ScalarOp::kPower && b == 2 ? a * a : ComputeSlowly(problem.function.op, a, b);
    }
  }

  template <class T>
  __device__ static T Apply(const MapProblem& problem, T a, T b, T /*c*/) {
    return static_cast<T>(Compute(problem, static_cast<Wide<T>>(a), static_cast<Wide<T>>(b)));
  }
};

struct Compare {
  template <class T>
  __device__ static Boolean Apply(const MapProblem& problem, T a, T b, T /*c*/) {
    const auto x = static_cast<Wide<T>>(a), y = static_cast<Wide<T>>(b);
    switch (problem.function.op) {
      case ScalarOp::kNot: return x == 0;
      case ScalarOp::kEqual: return x == y;
      case ScalarOp::kNotEqual: return x != y;
      case ScalarOp::kLess: return x < y;
      default: return x <= y;
    }
  }
};

template <class T, int kCount>
__device__ Pack<T, kCount> Read(const MapProblem::Operand& operand, int64_t offset) {
  const T* const data = static_cast<const T*>(operand.data);
  if (data != nullptr && operand.strides[0] != 0) return Load<kCount>(data + offset);
  T value;
  if (data != nullptr) {
    value = data[offset];
  } else {
    const uint64_t bits = operand.bits;
    memcpy(static_cast<void*>(&value), &bits, sizeof value);
  }
  Pack<T, kCount> repeated;
  for (T& each : repeated.at) each = value;
  return repeated;
}

template <class Family, class T, class Third, int kCount>
__global__ void Map(const MapProblem problem) {
  int64_t items = 1;
#pragma unroll
  for (int axis = 0; axis < MapProblem::kMostAxes; ++axis) items *= axis < problem.rank ? problem.sizes[axis] : 1;

  for (int64_t item = FirstItem(); item < items; item += ItemStep()) {
    int64_t rest = item, at_a = 0, at_b = 0, at_c = 0, at_y = 0;
#pragma unroll
    for (int axis = 0; axis < MapProblem::kMostAxes; ++axis) {
      if (axis >= problem.rank) break;
      const int64_t outer = axis + 1 < problem.rank ? rest / problem.sizes[axis] : 0;
      const int64_t index = rest - outer * problem.sizes[axis];
      at_a += index * problem.inputs[0].strides[axis];
      at_b += index * problem.inputs[1].strides[axis];
      at_c += index * problem.inputs[2].strides[axis];
      at_y += index * problem.output.strides[axis];
      rest = outer;
    }
    const auto a = Read<T, kCount>(problem.inputs[0], at_a), b = Read<T, kCount>(problem.inputs[1], at_b);
    const auto c = Read<Third, kCount>(problem.inputs[2], at_c);
    using Result = decltype(Family::Apply(problem, a.at[0], b.at[0], c.at[0]));
    Pack<Result, kCount> y;
#pragma unroll
    for (int i = 0; i < kCount; ++i) y.at[i] = Family::Apply(problem, a.at[i], b.at[i], c.at[i]);
    Store(static_cast<Result*>(problem.output.data) + at_y, y);
  }
}

template <class Family, class T, class Third = T>
cudaError_t StartMap(const MapProblem& problem, cudaStream_t stream) {
  int64_t items = 1;
  for (int axis = 0; axis < problem.rank; ++axis) items *= problem.sizes[axis];
  const auto kernel = problem.packed ? Map<Family, T, Third, kPack> : Map<Family, T, Third, 1>;
  return Start(kernel, GridForItems(items), problem, stream);
}

}  // namespace

cudaError_t Launch(const MapProblem& problem, cudaStream_t stream) {
  const ScalarOp op = problem.function.op;
  if (op == ScalarOp::kIdentity && problem.form == MapProblem::kPlain) {
    return ForAllTypes(problem.from, [&]<class From>(From) {
      return ForAllTypes(problem.to, [&]<class To>(To) { return StartMap<Convert<To>, From>(problem, stream); });
    });
  }
  if (IsActivation(op))
    return ForFloats(problem.from, [&]<class T>(T) { return StartMap<Activation, T>(problem, stream); });
  return ForAllTypes(problem.from, [&]<class T>(T) {
    if (op == ScalarOp::kSelect) return StartMap<Select, T, Boolean>(problem, stream);
    return GivesBoolean(op) ? StartMap<Compare, T>(problem, stream) : StartMap<Arithmetic, T>(problem, stream);
  });
}

}  // namespace ortolan::cuda
