#include <algorithm>

#include "kernels/elementwise/convert.h"
#include "kernels/training/dropout_kernels.h"
#include "ops/common/family.h"
#include "ops/training/checks.h"

namespace ortolan {
namespace {

// Which elements of the first input survive, given the seed that is the second. They are drawn in the order of its
// memory, and the mask lies as it does.
struct DropoutMask {
  static constexpr int64_t kRow = 1024;

  float ratio;

  explicit DropoutMask(const Attributes& attributes) : ratio(DropoutRatio(attributes)) {}

  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kBool, io.In(0).shape};
    RequireSeed(io, 1);
  }

  void Run(Call& call) const {
    const std::optional<Shape> order = call.In(0).DenseOrder();
    Tensor mask = order ? call.OutInOrder(0, *order) : call.Out(0);
    const DropoutDraw dropout = {static_cast<uint64_t>(ToInteger(call.In(1))), ratio};
    const auto draw = Kernels<DropoutKernels>().draw;
    call.context().ParallelFor(CeilDivide(mask.size(), kRow), kRow, [&](Chunk chunk) {
      alignas(kAlignment) float kept[kRow];
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        const int64_t count = std::min(kRow, mask.size() - row * kRow);
        draw(dropout, row, count, 1, kept);
        ConvertRun(DataType::kFloat32, kept, DataType::kBool, mask.raw() + row * kRow, count);
      }
    });
  }
};

}  // namespace

Operators DropoutOps() {
  static constexpr Operator kOperators[] = {Define<DropoutMask>("ortolan:DropoutMask", {.inputs = 2, .strided = 1})};
  return kOperators;
}

}  // namespace ortolan
