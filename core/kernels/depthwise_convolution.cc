#include "kernels/convolution_method.h"
#include "kernels/panels.h"
#include "kernels/window_runs.h"

namespace ortolan {
namespace {

class Depthwise final : public ConvolutionMethod {
 public:
  Depthwise(const Filter& filter, Isa isa)
      : isa_(isa), channels_(filter.groups), weights_(CheckedMultiply(filter.taps, channels_)) {
    Kernels<PanelKernels>(isa).pack({filter.weights, filter.taps, channels_, 1, filter.taps}, weights_.data(),
                                    channels_);
  }

  void Run(const Context& context, const ConvolutionProblem& problem) const override {
    const WindowKernels::Kernel kernel = Kernels<WindowKernels>(isa_).weighted_sum;
    const auto convolve = [&](WindowRun& run, const RunPlace& place) {
      run.finish = FinishAt(problem.epilogue, run.y - problem.y, place.channel);
      kernel(run);
      ActivateUnlessClamped(problem.epilogue.activation, run.y, run.pixels, run.channels, run.y_step, isa_);
    };
    ForEachRun(context, {problem.x, weights_.data(), problem.y, problem.batch, channels_, problem.window}, convolve);
  }

 private:
  Isa isa_;
  int64_t channels_;
  HeapFloats weights_;  // [taps, channels]
};

}  // namespace

std::unique_ptr<ConvolutionMethod> PackDepthwise(const Filter& filter, Isa isa) {
  return std::make_unique<Depthwise>(filter, isa);
}

}  // namespace ortolan
