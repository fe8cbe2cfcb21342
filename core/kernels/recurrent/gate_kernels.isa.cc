#include "kernels/recurrent/gate_kernels.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

void FinishLstm(const float* gates, float* memory, float* hidden, int64_t size) {
  const float *input = gates, *output = input + size, *forget = output + size, *candidate = forget + size;
  ForEachPiece(size, [=](auto piece) {
    piece.Write(memory, Sigmoid(piece.Read(forget)) * piece.Read(memory) +
                            Sigmoid(piece.Read(input)) * Tanh(piece.Read(candidate)));
  });
  // In one loop, the second tanh would make a chain too long for the processor to overlap with the next.
  ForEachPiece(size, [=](auto piece) { piece.Write(hidden, Tanh(piece.Read(memory)) * Sigmoid(piece.Read(output))); });
}

void FinishGru(const float* gates, const float* late_term, float* hidden, int64_t size) {
  const float *update = gates, *reset = update + size, *candidate = reset + size;
  ForEachPiece(size, [=](auto piece) {
    Vec sum = piece.Read(candidate);
    if (late_term != nullptr) sum += Sigmoid(piece.Read(reset)) * piece.Read(late_term);
    const Vec kept = Sigmoid(piece.Read(update));
    piece.Write(hidden, (1 - kept) * Tanh(sum) + kept * piece.Read(hidden));
  });
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const GateKernels& CompiledFor<GateKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr GateKernels kFamily = {ORTOLAN_ISA::FinishLstm, ORTOLAN_ISA::FinishGru};
  return kFamily;
}

}  // namespace ortolan
