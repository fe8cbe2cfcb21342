#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "graph/dim.h"
#include "kernels/conv/window.h"
#include "ops/nn/sliding.h"
#include "tensor/tensor.h"

namespace ortolan {

// The attributes of Conv and its relatives. Weights are [output channels, input channels / groups, kernel...].
class Convolution {
 public:
  explicit Convolution(const Attributes& attributes);

  // The attribute by which a provider lets Apply use Winograd's method.
  static constexpr std::string_view kFastMethods = "fast_methods";

  int64_t groups() const { return groups_; }
  bool fast_methods() const { return fast_methods_; }

  // Throws unless the input, the weights and the attributes suit each other.
  Dims OutputShape(const Dims& x, const Dims& weights) const;

  // These two take shapes that have passed OutputShape. A spatial size of `x_shape` may be 0 for "not known".
  WindowAxes AxesFor(std::span<const int64_t> x_shape, std::span<const int64_t> weights_shape) const;
  // For up to three spatial axes.
  Window WindowFor(std::span<const int64_t> x_shape, std::span<const int64_t> weights_shape) const;

  // In float32 or float64. `y` is channels-last; the others have any strides, and `bias` may be no tensor.
  void Apply(const Context& context, const Tensor& x, const Tensor& weights, const Tensor& bias, Tensor y) const;

 private:
  Sliding sliding_;
  int64_t groups_;
  bool fast_methods_;
};

// The attribute `name`, which counts groups of channels.
int64_t GroupCount(const Attributes& attributes, std::string_view name);

// Convolves by way of the matrix that has a row of [groups, taps, inputs of a group] for each output pixel.
// `unfold` writes the row of a pixel, which is numbered through the batch. The rest is as in Convolution::Apply.
void ConvolveUnfolded(const Context& context, FunctionRef<void(int64_t pixel, std::byte* row)> unfold, int64_t groups,
                      const Tensor& weights, const Tensor& bias, Tensor y);

}  // namespace ortolan
