#include "kernels/elementwise/logic_kernels.h"

#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

void Apply(Logic logic, const float* a, const float* b, const float* c, float* y, int64_t count) {
  const auto test = [=](auto holds) {
    ForEachPiece(count, [=](auto piece) { piece.Write(y, holds(piece) ? Splat(1) : Vec{}); });
  };
  switch (logic) {
    case Logic::kEqual: return test([=](auto piece) { return piece.Read(a) == piece.Read(b); });
    case Logic::kLess: return test([=](auto piece) { return piece.Read(a) < piece.Read(b); });
    case Logic::kLessOrEqual: return test([=](auto piece) { return piece.Read(a) <= piece.Read(b); });
    case Logic::kNot: return test([=](auto piece) { return piece.Read(a) == 0; });
    case Logic::kSelect:
      ForEachPiece(count, [=](auto piece) {
        const Vec if_true = piece.Read(b), if_false = piece.Read(c);
        piece.Write(y, piece.Read(a) != 0 ? if_true : if_false);
      });
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const LogicKernels& CompiledFor<LogicKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr LogicKernels kFamily = {ORTOLAN_ISA::Apply};
  return kFamily;
}

}  // namespace ortolan
