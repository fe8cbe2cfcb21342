#include "providers/cpu/loops/norm_loop.h"

#include <algorithm>
#include <numeric>

#include "kernels/norm/normalize.h"
#include "ops/common/tensors.h"
#include "ops/math/elementwise.h"
#include "passes/engine/pattern.h"
#include "providers/cpu/loops/element_loop.h"

namespace ortolan {
namespace {

// Threads share a longer row, which a loop over whole rows would prevent.
constexpr int64_t kLongestRow = 8192;
// Rows of this many floats in all stay in the level 1 cache from one stage to the next.
constexpr int64_t kFloatsAtOnce = 4096;

void NormalizeBlock(const Context& context, const RowNormalization& norm, const RowNormProblem& block) {
  if (norm.kind == RowNormalization::kLayerNorm || norm.kind == RowNormalization::kRmsNorm) {
    return NormalizeRows(context, block);
  }
  Softmax(context, {block.x, block.y, block.rows, block.columns, 1, norm.kind == RowNormalization::kLogSoftmax});
}

}  // namespace

std::optional<RowNormalization> RowNormalization::Of(const Node& node) {
  constexpr std::string_view kNames[] = {"LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax"};
  const auto* name = std::ranges::find(kNames, node.op);
  const auto is_float = [](const Edge* edge) { return edge->info.type == DataType::kFloat32 && edge->info.shape; };
  if (name == std::end(kNames) || !std::ranges::all_of(node.inputs, is_float)) return std::nullopt;
  const Dims& shape = *node.In(0)->info.shape;
  if (shape.empty()) return std::nullopt;
  RowNormalization norm = {static_cast<Kind>(name - kNames),
                           NormalizeAxis(node.attributes.Int("axis", -1), std::ssize(shape)),
                           node.attributes.Float("epsilon", 1e-5F)};
  const Dims row(shape.begin() + norm.first_axis, shape.end());
  if ((norm.kind >= kSoftmax && row.size() > 1) || !MayBeAtLeast(kLongestRow, Product(row))) return std::nullopt;
  norm.scaled = node.In(1) != nullptr && ScalarOf(node.In(1)) != 1;
  norm.biased = node.In(2) != nullptr;
  const auto fits_row = [&](size_t input) { return node.In(input)->info.shape == row; };
  if ((norm.scaled && !fits_row(1)) || (norm.biased && !fits_row(2))) return std::nullopt;
  return norm;
}

void NormLoop::Infer(Shapes& io) const {
  for (size_t output = 0; output < types.size(); ++output) io.Out(output).type = types[output];
  InferBroadcast(io);
  for (size_t output = 1; output < types.size(); ++output) io.Out(output).shape = io.Out(0).shape;
}

void NormLoop::Run(Call& call) const {
  const Context& context = call.context();
  const Shape& shape = call.OutShape(0);
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  size_t next_input = before ? before->inputs() : 1;

  // The last result's memory also holds the values of the stages before it, unless others read those.
  Tensor x, y;
  SmallVector<Tensor, 2> results;
  std::optional<TiledExpression> first_stage, last_stage;
  if (before) {
    for (const size_t output : outputs_of_before) {
      results.push_back(MakeLoopOutput(call, output, *before, results.size(), order));
    }
    x = results[result_to_normalize];
    y = outputs_of_before[result_to_normalize] == kUnread ? x : call.Out(0);
    first_stage.emplace(context, *before, FirstInputs(call, before->inputs()), shape, order);
  } else {
    if (call.In(0).dense()) y = call.OutInPlace(0, 0);
    if (!y) y = call.Out(0);
    x = Dense(context, call.In(0));
  }
  if (after) {
    LoopInputs inputs;
    while (inputs.size() < after->inputs()) {
      inputs.push_back(inputs.size() == normalized_input ? &y : &call.In(next_input++));
    }
    last_stage.emplace(context, *after, inputs, shape, order);
  }
  const Tensor scale = norm.scaled ? Dense(context, call.In(next_input++)) : Tensor();
  const Tensor bias = norm.biased ? Dense(context, call.In(next_input)) : Tensor();

  const int64_t columns = y.SizeOfAxes(norm.first_axis, y.rank());
  const int64_t rows_at_once = std::max<int64_t>(kFloatsAtOnce / columns, 1);
  const RowNormProblem all = {.x = x.data<float>(),
                              .y = y.data<float>(),
                              .columns = columns,
                              .epsilon = norm.epsilon,
                              .centered = norm.kind == RowNormalization::kLayerNorm,
                              .scale = scale ? scale.data<float>() : nullptr,
                              .bias = bias ? bias.data<float>() : nullptr};
  const double cycles = 0.5 + (before ? before->cycles() : 0) + (after ? after->cycles() : 0);
  context.ParallelFor(y.size() / columns, 20 + cycles * static_cast<double>(columns), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; row += rows_at_once) {
      RowNormProblem block = all;
      block.rows = std::min(rows_at_once, chunk.end - row);
      const int64_t first = row * columns, count = block.rows * columns;
      block.x += first;
      block.y += first;
      if (first_stage) {
        SmallVector<TiledExpression::Output> parts;
        for (Tensor& result : results) parts.push_back(OutputFrom(result, first));
        first_stage->Evaluate(chunk.thread, first, count, parts);
      }
      NormalizeBlock(context.Serial(), norm, block);
      const TiledExpression::Output output = {block.y};
      if (last_stage) last_stage->Evaluate(chunk.thread, first, count, {&output, 1});
    }
  });
}

}  // namespace ortolan
