#pragma once

#include <span>
#include <vector>

#include "graph/call.h"
#include "providers/cuda/runtime/stream.h"
#include "providers/cuda/settings.h"

namespace ortolan::cuda {

// One run of a region. The executor hands it to every step as the context, whose own memory is the host's.
struct RunContext : Context {
  Stream& stream;
  const Settings& settings;
  // The memory of an output of the region.
  FunctionRef<Tensor(size_t output, DataType type, const Shape& shape)> result;
};

// What a node's device code is handed, as Call is on the CPU. Inputs have any strides.
class Step {
 public:
  // For each output, `results` has the region's output that it is, or -1.
  Step(Call& call, std::string_view label, std::span<const int64_t> results)
      : call_(call), run_(static_cast<const RunContext&>(call.context())), label_(label), results_(results) {}

  Stream& stream() const { return run_.stream; }
  const Settings& settings() const { return run_.settings; }
  std::string_view label() const { return label_; }

  size_t InputCount() const { return call_.InputCount(); }
  bool Has(size_t input) const { return call_.Has(input); }
  const Tensor& In(size_t input) const { return call_.In(input); }
  // No tensor for an input that is left out.
  Tensor Optional(size_t input) const { return Has(input) ? In(input) : Tensor(); }
  // See Call::Take and Writable.
  Tensor Take(size_t input) { return call_.Take(input).tensor(); }
  Quoted Name(size_t input) const { return call_.Name(input); }

  bool Wants(size_t output) const { return call_.Wants(output); }
  DataType OutType(size_t output) const { return call_.OutType(output); }
  const Shape& OutShape(size_t output) const { return call_.OutShape(output); }
  bool IsResult(size_t output) const { return output < results_.size() && results_[output] >= 0; }

  // These make an output. A dense one that is the region's lies in the caller's memory.
  Tensor Out(size_t output);
  Tensor OutInOrder(size_t output, std::span<const int64_t> order);
  // Hands over a view or a finished value, of the output's type.
  void Set(size_t output, Tensor tensor) { call_.Set(output, std::move(tensor)); }

  Tensor Temporary(DataType type, const Shape& shape) const { return {type, shape, stream().arena()}; }
  Tensor Temporary(DataType type, const Shape& shape, std::span<const int64_t> order) const {
    return {type, shape, order, stream().arena()};
  }

  // Where a kernel may report a bad value. The run then ends with what `refuse` throws, given the first input's name.
  FaultSite Watch(Stream::Complaint::Refusal refuse) const { return stream().Watch({label_, Name(0), refuse}); }

 private:
  Call& call_;
  const RunContext& run_;
  std::string_view label_;
  std::span<const int64_t> results_;
};

// Whether a tensor that was taken is on the device, without gaps, and seen by nobody else.
bool Writable(const Tensor& tensor);

}  // namespace ortolan::cuda
