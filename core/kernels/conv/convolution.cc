#include "kernels/conv/convolution.h"

#include "base/error.h"
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/operations.h"

namespace ortolan {

const ConvolutionMethod& MethodOf(const FilterLayout& layout) {
  if (layout.method == FilterLayout::kDirect) return kDirectConvolution;
  return layout.method == FilterLayout::kDepthwise ? kDepthwiseConvolution : kWinogradConvolution;
}

int64_t FilterLayout::bytes() const { return MethodOf(*this).bytes(*this); }

const char* FilterLayout::name() const {
  static constexpr const char* kNames[] = {"direct", "depthwise", "Winograd F(2, 3)", "Winograd F(4, 3)"};
  return matrices.storage == Storage::kBfloat16Pairs ? "direct, bfloat16" : kNames[method];
}

Filter FilterOf(const float* weights, int64_t output_channels, int64_t input_channels, int64_t groups,
                const Window& window) {
  Require(groups > 0 && input_channels % groups == 0 && output_channels % groups == 0,
          "{} input and {} output channels do not divide into {} groups", input_channels, output_channels, groups);
  const int64_t taps = Volume(window, &WindowAxis::kernel);
  CheckedMultiply(CheckedMultiply(output_channels, input_channels / groups), taps);
  return {weights, groups, output_channels / groups, input_channels / groups, taps};
}

FilterLayout ChooseLayout(const Context& context, const Filter& filter, const Window& window, Isa isa,
                          FilterPrecision precision) {
  FilterLayout layout = {FilterLayout::kDepthwise, filter.groups, filter.outputs, filter.inputs, filter.taps};
  layout.matrices.isa = isa;
  if (SuitsDepthwise(filter, isa)) return layout;
  if (const auto winograd = precision.plain ? std::nullopt : ChooseWinograd(filter, window, isa, precision)) {
    return *winograd;
  }
  layout.method = FilterLayout::kDirect;
  layout.matrices = DirectMatrices(context, filter, isa, precision.precision);
  return layout;
}

void Pack(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to) {
  MethodOf(layout).pack(context, filter, layout, to);
}

Panels PanelsOf(const PackedFilter& filter) {
  return {filter.layout.matrices.panels, filter.layout.method == FilterLayout::kDepthwise ? nullptr : filter.data};
}

double OperationsOf(const ConvolutionStep& step, int64_t batch) {
  return Operations(batch, Volume(step.window, &WindowAxis::output), step.filter->layout.size());
}

void Convolve(const Context& context, const float* x, int64_t batch, const Window& window, const PackedFilter& filter,
              float* y, const Epilogue& epilogue, const Panels& next) {
  if (batch == 0 || Volume(window, &WindowAxis::output) == 0) return;
  context.Note(filter.layout.name(), OperationsOf({window, &filter}, batch));
  MethodOf(filter.layout).run(context, filter, {x, batch, WithoutOverflow(window), y, epilogue, next});
}

}  // namespace ortolan
