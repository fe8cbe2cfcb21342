#include <algorithm>

#include "kernels/elementwise/vector_math.h"
#include "kernels/index_range.h"
#include "ops/common/family.h"
#include "ops/training/checks.h"

namespace ortolan {
namespace {

// The gradient of a table of which Gather took rows. The row "padding_index" gets none.
struct EmbeddingGrad {
  enum Input : uint8_t { kGradient, kIndices, kRows };

  int64_t padding;

  explicit EmbeddingGrad(const Attributes& attributes) : padding(attributes.Int("padding_index", -1)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = CommonSingleType(io, kGradient, kGradient);
    Require(IsInteger(io.Type(kIndices)), "the indices must be integers, got {}", io.Type(kIndices));
    const Dim width = io.Shape(kGradient, io.Rank(kIndices) + 1).back();
    RequireShape(io, kIndices, "the indices", Dims(io.Shape(kGradient).begin(), io.Shape(kGradient).end() - 1));
    const Dims rows = ListedShape(io, kRows);
    Require(rows.size() == 1, "needs one number of rows, got {}", rows);
    io.Out(0).shape = Dims{rows[0], width};
  }

  // Each part of the table belongs to one thread, which adds to it in the order of the indices.
  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor converted = Converted(context, call.In(kIndices), DataType::kInt64);
    const std::span<const int64_t> indices = converted.values<int64_t>();
    Tensor table = call.Out(0);
    const int64_t rows = table.dim(0), width = table.dim(1), parts = std::min(rows, int64_t{8} * context.threads());
    for (const int64_t index : indices) {
      Require(index >= 0 && index < rows, "index {} is outside 0..{} of the table", index, rows - 1);
    }
    const float* dy = call.In(kGradient).data<float>();
    float* sums = table.data<float>();
    const auto combine = Kernels<VectorMath>().combine;
    const auto cycles = static_cast<double>((table.size() + call.In(kGradient).size()) / parts / 4 + converted.size());
    context.ParallelFor(parts, cycles, [&](Chunk chunk) {
      const IndexRange own = {PartOf(rows, parts, chunk.begin).begin, PartOf(rows, parts, chunk.end - 1).end};
      std::fill(sums + own.begin * width, sums + own.end * width, 0.0F);
      for (size_t i = 0; i < indices.size(); ++i) {
        if (indices[i] < own.begin || indices[i] >= own.end || indices[i] == padding) continue;
        float* row = sums + indices[i] * width;
        combine(ScalarOp::kAdd, row, 1, dy + i * width, 1, row, width);
      }
    });
  }
};

}  // namespace

Operators EmbeddingGradientOps() {
  static constexpr Operator kOperators[] = {
      Define<EmbeddingGrad>("ortolan:EmbeddingGrad", {.inputs = 3, .widen = Widen::kFloats})};
  return kOperators;
}

}  // namespace ortolan
