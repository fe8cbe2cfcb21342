#include "kernels/elementwise/vector_math.h"

#include <utility>

#include "kernels/elementwise/scalar_formulas.h"
#include "kernels/elementwise/scalar_kernels.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

template <ScalarOp kOp>
struct UnaryLoop {
  static void Run(float alpha, float beta, const float* x, int64_t x_stride, ResultBlock y, int64_t rows,
                  int64_t columns) {
    for (; rows > 0; --rows, x += x_stride, y.data += y.row_stride) {
      ForEachPiece(columns,
                   [=](auto piece) { piece.Write(y.data, Formula<kOp>(piece.Read(x), Vec{}, Vec{}, alpha, beta)); });
    }
  }
};

// One row of an operand. A single value is spread over a vector in memory, which is read again for each piece, so that
// one loop serves for any mix of steps.
class OperandRow {
 public:
  OperandRow(const float* row, int64_t step, Vec& spread)
      : data_(step != 0 ? row : reinterpret_cast<const float*>(&spread)), mask_(-step) {
    spread = Splat(*row);
  }

  template <class Piece>
  Vec Read(Piece piece) const {
    piece.at &= mask_;
    return piece.Read(data_);
  }

 private:
  const float* data_;
  int64_t mask_;
};

template <ScalarOp kOp>
struct BinaryLoop {
  static void Run(const OperandBlock& first, const OperandBlock& second, ResultBlock y, int64_t rows, int64_t columns) {
    for (OperandBlock a = first, b = second; rows > 0; --rows) {
      if (a.step != 0 && b.step != 0) {
        ForEachPiece(columns,
                     [=](auto piece) { piece.Write(y.data, Formula<kOp>(piece.Read(a.data), piece.Read(b.data))); });
      } else {
        Vec spread[2];
        const OperandRow left(a.data, a.step, spread[0]), right(b.data, b.step, spread[1]);
        ForEachPiece(columns,
                     [=](auto piece) { piece.Write(y.data, Formula<kOp>(left.Read(piece), right.Read(piece))); });
      }
      a.data += a.row_stride;
      b.data += b.row_stride;
      y.data += y.row_stride;
    }
  }
};

void SelectLoop(OperandBlock a, OperandBlock b, OperandBlock c, ResultBlock y, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, y.data += y.row_stride) {
    Vec spread[3];
    const OperandRow chosen(a.data + row * a.row_stride, a.step, spread[0]);
    const OperandRow other(b.data + row * b.row_stride, b.step, spread[1]);
    const OperandRow condition(c.data + row * c.row_stride, c.step, spread[2]);
    ForEachPiece(columns, [=](auto piece) {
      piece.Write(y.data, Formula<ScalarOp::kSelect>(chosen.Read(piece), other.Read(piece), condition.Read(piece)));
    });
  }
}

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
  LoopOf<UnaryLoop, ScalarOp::kIdentity, kFirstRareOp>(op)(alpha, beta, x, stride, {y, stride}, rows, columns);
}

void Activate(const ScalarFunction& activation, const float* x, float* y, int64_t count) {
  ActivateRows(activation, x, y, 1, count, 0);
}

void Combine(ScalarOp op, const float* a, int64_t a_step, const float* b, int64_t b_step, float* y, int64_t count) {
  if (count == 0) return;
  LoopOf<BinaryLoop, ScalarOp::kAdd, ScalarOp::kPRelu>(op)({a, 0, a_step}, {b, 0, b_step}, {y}, 1, count);
}

void Apply(const ScalarFunction& function, const OperandBlock& a, const OperandBlock& b, const OperandBlock& c,
           ResultBlock y, int64_t rows, int64_t columns) {
  using enum ScalarOp;
  const auto [op, alpha, beta] = function;
  if (op == kSelect) return SelectLoop(a, b, c, y, rows, columns);
  if (op >= kAdd) return LoopOf<BinaryLoop, kAdd, kSelect>(op)(a, b, y, rows, columns);
  const auto unary = LoopOf<UnaryLoop, kIdentity, kAdd>(op);
  if (a.step != 0) return unary(alpha, beta, a.data, a.row_stride, y, rows, columns);
  BinaryLoop<kIdentity>::Run(a, a, y, rows, columns);
  unary(alpha, beta, y.data, y.row_stride, y, rows, columns);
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
