#pragma once

#include <span>
#include <vector>

#include "ortolan/provider.h"
#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

// Thrown when the caller's callback has failed. The caller already has the reason.
struct CallerFailed {
  OrtolanStatus status;
};

// The caller's memory for the outputs of one run of a region.
class Results {
 public:
  Results(const OrtolanRun& run, const Gpu& gpu, std::span<const uint8_t> on_host)
      : run_(run), gpu_(gpu), on_host_(on_host), tensors_(on_host.size()) {}

  // The memory of an output, which is requested from the caller on first use.
  Tensor Get(size_t output, DataType type, const Shape& shape);
  // Copies a value that was not made in place.
  void Deliver(const RunContext& context, size_t output, const Tensor& value);

  const std::vector<Tensor>& tensors() const { return tensors_; }

 private:
  const OrtolanRun& run_;
  const Gpu& gpu_;
  std::span<const uint8_t> on_host_;
  std::vector<Tensor> tensors_;
};

}  // namespace ortolan::cuda
