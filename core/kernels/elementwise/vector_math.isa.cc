#include "kernels/elementwise/vector_math.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

[[gnu::noinline]] void ActivateRows(const Activation& activation, const float* x, float* y, int64_t rows,
                                    int64_t columns, int64_t stride) {
  WithActivation(activation, [=](auto function) {
    for (int64_t row = 0; row < rows; ++row) {
      ForEachPiece(columns, [=](auto piece) { piece.Write(y + row * stride, function(piece.Read(x + row * stride))); });
    }
  });
}

void Activate(const Activation& activation, const float* x, float* y, int64_t count) {
  ActivateRows(activation, x, y, 1, count, 0);
}

constexpr auto kProduct = [](Vec a, Vec b) { return a * b; };
constexpr auto kGreater = [](Vec a, Vec b) { return b == b ? Max(a, b) : b; };  // NOLINT(misc-redundant-expression)
constexpr auto kLesser = [](Vec a, Vec b) { return b == b ? Min(a, b) : b; };   // NOLINT(misc-redundant-expression)

void Combine(Arithmetic operation, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y,
             int64_t count) {
  if (count == 0) return;
  const Vec first_a = Splat(*a), first_b = Splat(*b);
  const auto apply = [=](auto function) {
    const auto loop = [=](auto term) { ForEachPiece(count, [=](auto piece) { piece.Write(y, term(piece)); }); };
    if (a_step != 0 && b_step != 0) return loop([=](auto piece) { return function(piece.Read(a), piece.Read(b)); });
    if (a_step != 0) return loop([=](auto piece) { return function(piece.Read(a), first_b); });
    if (b_step != 0) return loop([=](auto piece) { return function(first_a, piece.Read(b)); });
    loop([=](auto /*piece*/) { return function(first_a, first_b); });
  };
  switch (operation) {
    case Arithmetic::kAdd: return apply([](Vec left, Vec right) { return left + right; });
    case Arithmetic::kSubtract: return apply([](Vec left, Vec right) { return left - right; });
    case Arithmetic::kMultiply: return apply(kProduct);
    case Arithmetic::kDivide: return apply([](Vec left, Vec right) { return left / right; });
    case Arithmetic::kMax: return apply(kGreater);
    case Arithmetic::kMin: return apply(kLesser);
  }
}

float Reduce(Arithmetic operation, const float* x, int64_t count) {
  const auto element = [x](auto piece) { return piece.Read(x); };
  const auto fold = [=](float identity, auto function) {
    return FoldLanes(FoldPieces(0, count, identity, element, function), function)[0];
  };
  if (operation == Arithmetic::kMultiply) return fold(1, kProduct);
  if (operation == Arithmetic::kMax) return fold(-kInfinity, kGreater);
  if (operation == Arithmetic::kMin) return fold(kInfinity, kLesser);
  return static_cast<float>(SumPieces(count, element));
}

float Dot(const float* a, const float* b, int64_t count) {
  return static_cast<float>(SumPieces(count, [=](auto piece) { return piece.Read(a) * piece.Read(b); }));
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const VectorMath& CompiledFor<VectorMath, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr VectorMath kFamily = {Activate, ActivateRows, Combine, Reduce, Dot};
  return kFamily;
}

}  // namespace ortolan
