#include "providers/plugin/region_call.h"

#include <algorithm>

#include "graph/call.h"
#include "graph/shapes.h"

namespace ortolan {

RegionCall::RegionCall(const Delegate& delegate, const Excerpt& excerpt, std::vector<ValueInfo> outputs)
    : device_(delegate.device()),
      placement_{std::vector<uint8_t>(excerpt.inputs, device_ == nullptr),
                 std::vector<uint8_t>(excerpt.outputs, device_ == nullptr), std::vector<int64_t>(excerpt.outputs, -1)},
      outputs_(std::move(outputs)),
      region_(delegate.Compile(excerpt, placement_)) {
  for (const int64_t input : placement_.output_shares_input) {
    if (input < static_cast<int64_t>(excerpt.inputs)) continue;
    throw ProviderError(Format("an output cannot share input {}, since there are {}", input, excerpt.inputs));
  }
}

void RegionCall::Infer(Shapes& io) const {
  for (size_t output = 0; output < outputs_.size(); ++output) io.Out(output) = outputs_[output];
}

void RegionCall::Run(Call& call) const {
  std::vector<Tensor> inputs, outputs(outputs_.size());
  for (size_t input = 0; input < InputCount(); ++input) inputs.push_back(call.In(input));
  region_->Run(call.context(), inputs, [&](size_t output, const Shape& shape) {
    if (output >= outputs.size() || outputs[output]) {
      throw ProviderError(Format("the provider made output {} twice, or the region has no such output", output));
    }
    return outputs[output] = MakeOutput(call, output, shape);
  });
  for (size_t output = 0; output < outputs.size(); ++output) {
    if (!outputs[output]) throw ProviderError(Format("the provider did not make output {}", output));
    call.Set(output, std::move(outputs[output]));
  }
}

Tensor RegionCall::MakeOutput(const Call& call, size_t output, const Shape& shape) const {
  // Check the results against the inferred types and shapes, which the rest of the graph relies on.
  const ValueInfo& promised = outputs_[output];
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; }) ||
      (promised.shape && !MayEqual(*promised.shape, ToDims(shape)))) {
    throw ProviderError(Format("the provider gave output {} the shape {}, but it is {}", output, shape, promised));
  }
  if (OutputPlace(output) == nullptr) return call.Temporary(promised.type, shape);
  if (const size_t bound = InputCount() + output; call.Has(bound) && call.InValue(bound).is_tensor()) {
    const Tensor& target = call.In(bound);
    if (target.type() == promised.type && target.shape() == shape) return target;
  }
  return device_->Allocate(promised.type, shape);
}

}  // namespace ortolan
