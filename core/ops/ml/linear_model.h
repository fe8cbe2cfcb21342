#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/gemm/gemm.h"
#include "tensor/tensor.h"

namespace ortolan {

// x weightsᵀ + intercepts
class LinearModel {
 public:
  // Takes a row of weights for each target, and an intercept for each or for none.
  LinearModel(std::vector<float> weights, int64_t targets, std::vector<float> intercepts);

  int64_t features() const { return features_; }
  int64_t targets() const { return targets_; }

  // From the dense float32 [rows, features] to the dense [rows, targets].
  void Evaluate(const Context& context, const Tensor& x, float* y) const;

 private:
  int64_t features_, targets_;
  std::vector<float> intercepts_;
  // Exactly one of these two holds the weights.
  std::vector<float> weights_;
  std::optional<Owned<MatrixLayout>> packed_;
};

}  // namespace ortolan
