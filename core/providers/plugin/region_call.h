#pragma once

#include <memory>
#include <vector>

#include "graph/operator.h"
#include "graph/value_info.h"
#include "runtime/delegate.h"

namespace ortolan {

// The operation of a node that stands for a compiled region. After the region's own inputs it may take, for each
// output, the caller's tensor to write it into.
class RegionCall final : public Operation {
 public:
  static constexpr Operator kRecord = {
      "ortolan:Region", {.inputs = {0, Arity::kAny}, .outputs = {0, Arity::kAny}, .dynamic = true, .impure = true}};

  RegionCall(const Delegate& delegate, const Excerpt& excerpt, std::vector<ValueInfo> outputs);

  size_t InputCount() const { return placement_.input_on_host.size(); }
  // Null for the host.
  const Device* InputPlace(size_t input) const { return placement_.input_on_host[input] != 0 ? nullptr : device_; }
  const Device* OutputPlace(size_t output) const { return placement_.output_on_host[output] != 0 ? nullptr : device_; }
  // Negative for none.
  int64_t SharedInput(size_t output) const { return placement_.output_shares_input[output]; }

  void Infer(Shapes& io) const override;
  void Run(Call& call) const override;

 private:
  Tensor MakeOutput(const Call& call, size_t output, const Shape& shape) const;

  const Device* device_;
  Placement placement_;
  std::vector<ValueInfo> outputs_;
  std::unique_ptr<const Region> region_;
};

}  // namespace ortolan
