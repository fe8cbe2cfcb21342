#include "kernels/conv/convolution.h"

#include "kernels/conv/convolution_method.h"
#include "kernels/conv/fast/methods.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/float_kernels.h"
#include "kernels/operations.h"

namespace ortolan {

const ConvolutionMethod& MethodOf(const FilterLayout& layout) {
  if (layout.method == FilterLayout::kDirect) return kDirectConvolution;
  return layout.method == FilterLayout::kDepthwise ? kDepthwiseConvolution : FastMethodOf(layout);
}

bool WorksInStrips(const FilterLayout& layout, int axis) {
  if (layout.method == FilterLayout::kLineWinograd) return axis < layout.line.axis;
  return layout.method != FilterLayout::kWinograd2 && layout.method != FilterLayout::kWinograd4;
}

int64_t LanesOf(Isa isa) { return Kernels<FloatKernels>(isa).float32.vector_columns; }

int64_t FilterLayout::bytes() const { return MethodOf(*this).bytes(*this); }

const char* FilterLayout::name() const {
  static constexpr const char* kNames[] = {
      "direct", "depthwise", "Winograd F(2, 3)", "Winograd F(4, 3)", "Winograd along one axis", "planar"};
  return matrices.storage == Storage::kBfloat16Pairs ? "direct, bfloat16" : kNames[method];
}

FilterLayout ChooseLayout(const Context& context, const Filter& filter, const Window& window, Isa isa,
                          FilterPrecision precision) {
  const bool depthwise = SuitsDepthwise(filter, isa);
  const double cycles = depthwise ? DepthwiseCycles(filter, isa) : DirectCycles(filter, window, isa);
  if (const auto fast = ChooseFastLayout(filter, window, isa, precision, cycles)) return *fast;
  FilterLayout plain = {depthwise ? FilterLayout::kDepthwise : FilterLayout::kDirect, filter.groups, filter.outputs,
                        filter.inputs, filter.taps};
  plain.matrices.isa = isa;
  if (!depthwise) plain.matrices = DirectMatrices(context, filter, isa, precision.precision);
  return plain;
}

void Pack(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to) {
  MethodOf(layout).pack(context, filter, layout, to);
}

Panels PanelsOf(const PackedFilter& filter) {
  return {filter.layout.matrices.panels, filter.layout.matrices.panels.matrices == 0 ? nullptr : filter.data};
}

double OperationsOf(const ConvolutionStep& step, int64_t batch) {
  return Operations(batch, Volume(step.window, &WindowAxis::output), step.filter->layout.size());
}

void Convolve(const Context& context, const float* x, int64_t batch, const Window& window, const PackedFilter& filter,
              float* y, const Epilogue& epilogue, const Panels& next) {
  Convolve(context, x, batch, {window, &filter, epilogue, next}, y);
}

int64_t PlaneStepOf(const ConvolutionStep& step) {
  return step.channels_first ? Volume(step.window, &WindowAxis::input) : 0;
}

void Convolve(const Context& context, const float* x, int64_t batch, const ConvolutionStep& step, float* y) {
  if (batch == 0 || Volume(step.window, &WindowAxis::output) == 0) return;
  const PackedFilter& filter = *step.filter;
  context.Note(filter.layout.name(), OperationsOf(step, batch));
  MethodOf(filter.layout)
      .run(context, filter, {x, batch, WithoutOverflow(step.window), y, step.epilogue, step.next, PlaneStepOf(step)});
}

}  // namespace ortolan
