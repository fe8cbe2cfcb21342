#pragma once

#include <span>
#include <vector>

#include "ortolan/provider.h"
#include "providers/cuda/runtime/step.h"

namespace ortolan::cuda {

// Thrown where the caller's own callback has failed, and so knows why.
struct CallerFailed {
  OrtolanStatus status;
};

// The caller's memory for the outputs of one run of a region.
class Results {
 public:
  Results(const OrtolanRun& run, const Gpu& gpu, std::span<const uint8_t> on_host)
      : run_(run), gpu_(gpu), on_host_(on_host), tensors_(on_host.size()) {}

  // Asks the caller the first time.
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
