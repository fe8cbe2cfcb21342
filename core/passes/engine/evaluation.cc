#include "passes/engine/evaluation.h"

#include "base/error.h"
#include "ops/common/invoker.h"
#include "tensor/deferred.h"

namespace ortolan {
namespace {

class ConstantSite final : public Call::Site {
 public:
  std::string_view InputName(size_t /*input*/) const override { return ""; }
  Subgraph& Body(std::string_view attribute) override { Refuse("the attribute {} is no graph", Quoted{attribute}); }
};

}  // namespace

Evaluation::Evaluation(const Node& node) : label(node.label), traits(node.record->traits), operation(node.operation) {
  for (const Edge* edge : node.inputs) constants.push_back(edge != nullptr ? edge->constant : Tensor());
  for (size_t output = 0; output < node.outputs.size(); ++output) wanted.push_back(node.Wants(output));
}

std::optional<std::vector<Value>> Evaluation::Run(const Context& context) const {
  std::vector<Value> arguments(constants.size()), results(wanted.size());
  std::vector<Call::Input> inputs(arguments.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (constants[i]) inputs[i].value = &(arguments[i] = Resolved(constants[i]));
  }
  std::vector<Call::Output> outputs;
  for (size_t i = 0; i < results.size(); ++i) outputs.push_back({wanted[i] ? &results[i] : nullptr, &context.memory()});
  const std::vector<ValueInfo> no_promises(outputs.size());
  ConstantSite site;
  if (!Invoker(traits, *operation, no_promises).Invoke(context, inputs, outputs, site)) return std::nullopt;
  return results;
}

Tensor Evaluation::Result(const Context& context, size_t output) const {
  try {
    const std::optional<std::vector<Value>> results = Run(context);
    Require(results.has_value(), "its inputs do not fit together");
    return (*results)[output].tensor();
  } catch (...) {
    RethrowWithContext(label);
  }
}

}  // namespace ortolan
