#include "passes/engine/folding.h"

#include <algorithm>

#include "base/error.h"
#include "ops/common/tensors.h"
#include "passes/engine/deferred_results.h"

namespace ortolan {
namespace {

// Where a size depends on data, as NonZero's does, it is estimated as 256 times that of the inputs.
int64_t ResultBytes(const Node& node, int64_t input_bytes) {
  constexpr int64_t kCap = int64_t{1} << 60;
  int64_t bytes = 0;
  for (size_t output = 0; output < node.outputs.size() && bytes < kCap; ++output) {
    if (!node.Wants(output)) continue;
    const ValueInfo& info = node.outputs[output]->info;
    const std::optional<Shape> shape = info.shape ? ToShape(*info.shape) : std::nullopt;
    bytes += shape ? ElementCount(*shape) * static_cast<int64_t>(SizeOf(info.type)) : input_bytes * 256;
  }
  return bytes;
}

std::optional<Wires> FoldNow(Patch& patch, const Evaluation& evaluation, const Context& context) {
  std::optional<std::vector<Value>> results;
  try {
    results = evaluation.Run(context);
  } catch (const Error& error) {
    // Any other error waits for a run, which may never take the branch that the node is in.
    if (error.code() == ErrorCode::kStopped) throw;
  }
  if (!results) return std::nullopt;
  Wires constants;
  for (const Value& result : *results) {
    constants.push_back(result.is_tensor() ? patch.Constant(Dense(context, result.tensor())) : Wire());
  }
  return constants;
}

Wires FoldLater(Patch& patch, const Evaluation& evaluation, const Context& context) {
  const Node& node = patch.root();
  Wires constants(node.outputs.size());
  for (size_t output = 0; output < constants.size(); ++output) {
    if (node.Wants(output)) constants[output] = patch.Constant(DeferredResult(context, node, evaluation, output));
  }
  return constants;
}

}  // namespace

bool Folder::Fold(Patch& patch) {
  const Node& node = patch.root();
  if (node.record->traits.impure || node.record->traits.dynamic || node.captures > 0) return false;
  int64_t input_bytes = 0, freed_bytes = 0;
  for (const Edge* edge : node.inputs) {
    if (edge == nullptr) continue;
    if (!edge->constant) return false;
    input_bytes += static_cast<int64_t>(edge->constant.bytes());
    if (edge->readers().size() == 1) freed_bytes += static_cast<int64_t>(edge->constant.bytes());
  }
  const int64_t bytes = ResultBytes(node, input_bytes);
  if (bytes > std::max(kMaxResultBytes, kMaxGrowth * input_bytes) || bytes - freed_bytes > spare_bytes_) return false;

  const Evaluation evaluation(node);
  std::optional<Wires> constants =
      MayDeferResults(node, evaluation) ? FoldLater(patch, evaluation, context_) : FoldNow(patch, evaluation, context_);
  if (!constants) return false;
  spare_bytes_ -= bytes - freed_bytes;
  return patch.Replace(*std::move(constants));
}

}  // namespace ortolan
