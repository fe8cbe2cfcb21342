#include "passes/engine/folding.h"

#include <algorithm>

#include "base/error.h"
#include "ops/common/invoker.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

class ConstantSite final : public Call::Site {
 public:
  std::string_view InputName(size_t /*input*/) const override { return ""; }
  Subgraph& Body(std::string_view attribute) override { Refuse("the attribute {} is no graph", Quoted{attribute}); }
};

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

std::optional<std::vector<Value>> Evaluate(const Node& node, const Context& context) {
  std::vector<Value> arguments(node.inputs.size()), results(node.outputs.size());
  std::vector<Call::Input> inputs(arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] != nullptr) inputs[i].value = &(arguments[i] = node.inputs[i]->constant);
  }
  std::vector<Call::Output> outputs;
  for (size_t i = 0; i < results.size(); ++i)
    outputs.push_back({node.Wants(i) ? &results[i] : nullptr, &context.memory()});
  const std::vector<ValueInfo> no_promises(outputs.size());
  ConstantSite site;
  try {
    if (Invoker(node.record->traits, *node.operation, no_promises).Invoke(context, inputs, outputs, site))
      return results;
  } catch (const Error& error) {
    // Any other error waits for a run, which may never take the branch that the node is in.
    if (error.code() == ErrorCode::kStopped) throw;
  }
  return std::nullopt;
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

  const std::optional<std::vector<Value>> results = Evaluate(node, context_);
  if (!results) return false;
  spare_bytes_ -= bytes - freed_bytes;
  Wires constants;
  for (const Value& result : *results) {
    constants.push_back(result.is_tensor() ? patch.Constant(Dense(context_, result.tensor())) : Wire());
  }
  return patch.Replace(std::move(constants));
}

}  // namespace ortolan
