#include "providers/cpu/loops/chain.h"

#include <algorithm>

#include "base/small_vector.h"

namespace ortolan {
namespace {

// The buffers are on the stack.
constexpr int64_t kChainTile = 1024;
constexpr size_t kMostChainBuffers = 4;
// The constants for fewer columns than this are repeated for each row of a tile, so that a step is one long run.
constexpr int64_t kFewColumns = 64;

struct ChainInput {
  enum Kind : uint8_t { kSums, kOperand, kSingle, kByColumn };

  Kind kind;
  std::vector<float> constants;
};

class ExpressionChain final : public EpilogueChain {
 public:
  ExpressionChain(Expression expression, std::vector<ChainInput> inputs, int64_t columns)
      : expression_(std::move(expression)), inputs_(std::move(inputs)) {
    for (auto& [kind, constants] : inputs_) {
      if (kind != ChainInput::kByColumn || columns >= kFewColumns) continue;
      most_rows_ = kChainTile / columns / 16 * 16;  // So that each tile starts on a cache line.
      constants_stride_ = columns;
      constants.resize(most_rows_ * columns);
      for (size_t i = columns; i < constants.size(); ++i) constants[i] = constants[i - columns];
    }
  }

  bool reads_operand() const override {
    return std::ranges::count(inputs_, ChainInput::kOperand, &ChainInput::kind) > 0;
  }

  void Apply(const Epilogue& epilogue, float* y, int64_t rows, int64_t columns, int64_t stride,
             Isa isa) const override {
    if (columns == 0) return;
    const ScalarKernels& kernels = Kernels<ScalarKernels>(isa);
    alignas(64) float buffers[kMostChainBuffers * kChainTile];
    SmallVector<OperandBlock, 32> values(expression_.values());
    const int64_t width = std::min(columns, kChainTile), height = std::min(most_rows_, kChainTile / width);
    for (int64_t row = 0; row < rows; row += height) {
      for (int64_t column = 0; column < columns; column += width) {
        const int64_t offset = row * stride + column;
        OperandBlock* value = values.data();
        for (const auto& [kind, constants] : inputs_) {
          switch (kind) {
            case ChainInput::kSums: *value++ = {y + offset, stride}; break;
            case ChainInput::kOperand: *value++ = {epilogue.operand + offset, stride}; break;
            case ChainInput::kSingle: *value++ = {constants.data(), 0, 0}; break;
            case ChainInput::kByColumn:
              *value++ = {constants.data() + epilogue.first_column + column, constants_stride_};
          }
        }
        const ResultBlock result = {y + offset, stride};
        expression_.Evaluate(kernels, values.data(), &result, buffers, std::min(height, rows - row),
                             std::min(width, columns - column));
      }
    }
  }

 private:
  Expression expression_;
  std::vector<ChainInput> inputs_;
  int64_t most_rows_ = kChainTile, constants_stride_ = 0;
};

}  // namespace

Chained AsChain(const Formula& formula, const Edge& sums, int64_t spatial_axes) {
  const auto is_like_sums = [&](const Edge* edge) {
    return edge->info.type == DataType::kFloat32 && edge->info.shape == sums.info.shape;
  };
  if (formula.outputs.size() != 1 || !is_like_sums(formula.outputs[0]) || !is_like_sums(&sums) ||
      formula.expression.buffers() > kMostChainBuffers) {
    return {};
  }
  const Dims& shape = *sums.info.shape;
  const int64_t axes = spatial_axes + 1;
  if (std::ssize(shape) < axes || !shape[shape.size() - axes].known()) return {};
  const int64_t columns = shape[shape.size() - axes].value();

  std::vector<ChainInput> inputs;
  Edge* operand = nullptr;
  for (Edge* edge : formula.inputs) {
    const Tensor& constant = edge->constant;
    const bool floats = constant && constant.type() == DataType::kFloat32 && constant.size() > 0;
    if (edge == &sums) {
      inputs.push_back({ChainInput::kSums});
    } else if (floats && (constant.size() == 1 ||
                          (constant.size() == columns && constant.rank() >= axes && constant.dim(-axes) == columns))) {
      const std::span<const float> values = constant.values<float>();
      inputs.push_back(
          {values.size() == 1 ? ChainInput::kSingle : ChainInput::kByColumn, {values.begin(), values.end()}});
    } else if (operand == nullptr && is_like_sums(edge)) {
      inputs.push_back({ChainInput::kOperand});
      operand = edge;
    } else {
      return {};
    }
  }
  return {std::make_shared<ExpressionChain>(formula.expression, std::move(inputs), columns), operand};
}

}  // namespace ortolan
