#include "session/custom_operators.h"

#include "base/error.h"
#include "graph/call.h"
#include "runtime/detach.h"

namespace ortolan {
namespace {

struct Custom {
  std::shared_ptr<const CustomOperator> implementation;
  Attributes attributes;

  void Infer(Shapes& /*io*/) const {}

  void Run(Call& call) const {
    std::vector<Value> inputs(call.InputCount());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!call.Has(i)) continue;
      inputs[i] = call.Take(i);
      if (!implementation->TakesViews()) Detach(call.context(), inputs[i]);
    }
    std::vector<Value> outputs = implementation->Run(std::move(inputs), attributes, call.OutputCount());
    Require(outputs.size() >= call.OutputCount(), "the custom operator gave {} outputs, but the node has {}",
            outputs.size(), call.OutputCount());
    for (size_t i = 0; i < call.OutputCount(); ++i) call.Set(i, std::move(outputs[i]));
  }
};

}  // namespace

CustomRecord::CustomRecord(std::string name, std::shared_ptr<const CustomOperator> implementation)
    : owned_name_(std::move(name)), implementation_(std::move(implementation)) {
  this->name = owned_name_;
  traits = {.inputs = {0, Arity::kAny},
            .outputs = {0, Arity::kAny},
            .strided = Traits::kAllInputs,
            .dynamic = true,
            .impure = true};
  make = Make;
}

std::shared_ptr<const Operation> CustomRecord::Make(const Operator& self, const Attributes& attributes) {
  return Share(new OperationOf<Custom>({static_cast<const CustomRecord&>(self).implementation_, attributes}));
}

}  // namespace ortolan
