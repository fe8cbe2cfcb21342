#include "kernels/elementwise/vector_math.h"

#include <utility>

#include "kernels/elementwise/scalar_formulas.h"
#include "kernels/elementwise/scalar_kernels.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

template <ScalarOp kOp>
struct UnaryLoop {
  static void Run(float alpha, float beta, const float* x, float* y, int64_t rows, int64_t columns, int64_t stride) {
    for (; rows > 0; --rows, x += stride, y += stride) {
      ForEachPiece(columns,
                   [=](auto piece) { piece.Write(y, Formula<kOp>(piece.Read(x), Vec{}, Vec{}, alpha, beta)); });
    }
  }
};

template <ScalarOp kOp>
struct BinaryLoop {
  static void Run(const float* a, const float* b, float* y, int64_t count) {
    ForEachPiece(count, [=](auto piece) { piece.Write(y, Formula<kOp>(piece.Read(a), piece.Read(b))); });
  }
};

// A binary loop in which at least one operand is a single value.
template <ScalarOp kOp>
struct BroadcastLoop {
  static void Run(const float* a, int64_t a_step, const float* b, int64_t b_step, float* y, int64_t count) {
    const Vec first_a = Splat(*a), first_b = Splat(*b);
    const auto loop = [=](auto term) { ForEachPiece(count, [=](auto piece) { piece.Write(y, term(piece)); }); };
    if (a_step != 0) return loop([=](auto piece) { return Formula<kOp>(piece.Read(a), first_b); });
    if (b_step != 0) return loop([=](auto piece) { return Formula<kOp>(first_a, piece.Read(b)); });
    loop([=](auto /*piece*/) { return Formula<kOp>(first_a, first_b); });
  }
};

// Finds Loop<op>::Run in a table of the operations from kBegin to just before kEnd. No other loop is linked for it.
template <template <ScalarOp> class Loop, ScalarOp kBegin, ScalarOp kEnd>
auto LoopOf(ScalarOp op) {
  constexpr int kFirst = static_cast<int>(kBegin);
  return [op]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
    static constexpr decltype(&Loop<kBegin>::Run) kLoops[] = {Loop<static_cast<ScalarOp>(kFirst + kIndex)>::Run...};
    return kLoops[static_cast<int>(op) - kFirst];
  }(std::make_integer_sequence<int, static_cast<int>(kEnd) - kFirst>());
}

void ActivateRows(const ScalarFunction& activation, const float* x, float* y, int64_t rows, int64_t columns,
                  int64_t stride) {
  const auto [op, alpha, beta] = activation;
  LoopOf<UnaryLoop, ScalarOp::kIdentity, ScalarOp::kAbs>(op)(alpha, beta, x, y, rows, columns, stride);
}

void Activate(const ScalarFunction& activation, const float* x, float* y, int64_t count) {
  ActivateRows(activation, x, y, 1, count, 0);
}

void Combine(ScalarOp op, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y, int64_t count) {
  if (a_step != 0 && b_step != 0) return LoopOf<BinaryLoop, ScalarOp::kAdd, ScalarOp::kPRelu>(op)(a, b, y, count);
  if (count > 0) LoopOf<BroadcastLoop, ScalarOp::kAdd, ScalarOp::kPRelu>(op)(a, a_step, b, b_step, y, count);
}

void Apply(const ScalarFunction& function, const float* a, const float* b, const float* c, float* y, int64_t count) {
  using enum ScalarOp;
  const auto [op, alpha, beta] = function;
  if (op < kAdd) return LoopOf<UnaryLoop, kIdentity, kAdd>(op)(alpha, beta, a, y, 1, count, 0);
  if (op < kSelect) return LoopOf<BinaryLoop, kAdd, kSelect>(op)(a, b, y, count);
  ForEachPiece(count,
               [=](auto piece) { piece.Write(y, Formula<kSelect>(piece.Read(a), piece.Read(b), piece.Read(c))); });
}

template <ScalarOp kOp>
float Fold(const float* x, int64_t count, float identity) {
  const auto formula = [](Vec a, Vec b) { return Formula<kOp>(a, b); };
  return FoldLanes(FoldPieces(0, count, identity, [x](auto piece) { return piece.Read(x); }, formula), formula)[0];
}

float Reduce(ScalarOp op, const float* x, int64_t count) {
  if (op == ScalarOp::kMultiply) return Fold<ScalarOp::kMultiply>(x, count, 1);
  if (op == ScalarOp::kMax) return Fold<ScalarOp::kMax>(x, count, -kInfinity);
  if (op == ScalarOp::kMin) return Fold<ScalarOp::kMin>(x, count, kInfinity);
  return static_cast<float>(SumPieces(count, [x](auto piece) { return piece.Read(x); }));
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

template <>
const ScalarKernels& CompiledFor<ScalarKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr ScalarKernels kFamily = {ORTOLAN_ISA::Apply};
  return kFamily;
}

}  // namespace ortolan
