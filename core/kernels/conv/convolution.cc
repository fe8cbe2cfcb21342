#include "kernels/conv/convolution.h"

#include "base/error.h"
#include "base/integer.h"
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/operations.h"

namespace ortolan {

PackedFilter::PackedFilter(const Context& context, const float* weights, int64_t output_channels,
                           int64_t input_channels, int64_t groups, const Window& window, Isa isa,
                           FilterPrecision precision)
    : input_channels_(input_channels), output_channels_(output_channels) {
  Require(groups > 0 && input_channels % groups == 0 && output_channels % groups == 0,
          "{} input and {} output channels do not divide into {} groups", input_channels, output_channels, groups);
  const Filter filter = {weights, groups, output_channels / groups, input_channels / groups,
                         Volume(window, &WindowAxis::kernel)};
  size_ = CheckedMultiply(CheckedMultiply(output_channels, filter.inputs), filter.taps);
  method_ = PackDepthwise(filter, isa);
  if (method_ == nullptr && !precision.plain) method_ = PackWinograd(context, filter, window, isa, precision);
  if (method_ != nullptr) return;
  const Storage storage = ChooseStorage(context, {weights, static_cast<size_t>(size_)}, filter.inputs, filter.outputs,
                                        precision.precision, isa);
  method_ = PackDirect(context, filter, isa, storage);
}

double OperationsOf(const ConvolutionStep& step, int64_t batch) {
  return Operations(batch, Volume(step.window, &WindowAxis::output), step.filter->size());
}

const Panels* PackedFilter::panels() const { return method_->panels(); }

void Convolve(const Context& context, const float* x, int64_t batch, const Window& window, const PackedFilter& filter,
              float* y, const Epilogue& epilogue, const Panels* next) {
  if (batch == 0 || Volume(window, &WindowAxis::output) == 0) return;
  context.Note(filter.method().Name(), OperationsOf({window, &filter}, batch));
  filter.method().Run(context, {x, batch, WithoutOverflow(window), y, epilogue, next});
}

}  // namespace ortolan
