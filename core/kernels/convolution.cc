#include "kernels/convolution.h"

#include "base/error.h"
#include "kernels/convolution_method.h"
#include "kernels/window_geometry.h"

namespace ortolan {

PackedFilter::PackedFilter(const Context& context, const float* weights, int64_t output_channels,
                           int64_t input_channels, int64_t groups, const Window& window, Isa isa) {
  Require(groups > 0 && input_channels % groups == 0 && output_channels % groups == 0,
          "{} input and {} output channels do not divide into {} groups", input_channels, output_channels, groups);
  const Filter filter = {weights, groups, output_channels / groups, input_channels / groups,
                         Volume(window, &WindowAxis::kernel)};
  if (filter.inputs == 1 && filter.outputs == 1) {
    method_ = PackDepthwise(filter, isa);
  } else {
    method_ = PackDirect(context, filter, isa);
  }
}

void Convolve(const Context& context, const float* x, int64_t batch, const Window& window, const PackedFilter& filter,
              float* y, const Epilogue& epilogue) {
  if (batch == 0 || Volume(window, &WindowAxis::output) == 0) return;
  filter.method().Run(context, {x, batch, Tamed(window), y, epilogue});
}

}  // namespace ortolan
