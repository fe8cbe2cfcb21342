#include <bit>

#include "kernels/conv/convolution_method.h"
#include "kernels/conv/square_kernels.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/conv/window_runs.h"

namespace ortolan {
namespace {

// Vectors run along the channels of all groups. A group has as many outputs as inputs, or one input that is repeated.
class Depthwise final : public ConvolutionMethod {
 public:
  Depthwise(const Filter& filter, WindowKernels::Kernel kernel, Isa isa)
      : isa_(isa),
        kernel_(kernel),
        group_(filter.inputs),
        repeats_(filter.outputs / filter.inputs),
        channels_(filter.groups * filter.outputs),
        size_(filter.taps * group_ * channels_),
        weights_(Context(), size_) {
    float* packed = weights_.data();
    for (int64_t tap = 0; tap < filter.taps; ++tap) {
      for (int64_t partner = 0; partner < group_; ++partner) {
        for (int64_t channel = 0; channel < channels_; ++channel) {
          *packed++ = filter.weights[((channel ^ partner) * group_ + (channel & (group_ - 1))) * filter.taps + tap];
        }
      }
    }
  }

  const char* Name() const override { return "depthwise"; }
  int64_t WeightBytes() const override { return size_ * int64_t{sizeof(float)}; }

  void Run(const Context& context, const ConvolutionProblem& problem) const override {
    if (repeats_ == 1) return RunOn(context, problem.x, problem);
    const int64_t size = problem.batch * Volume(problem.window, &WindowAxis::input) * (channels_ / repeats_);
    const Scratch<float> repeated(context, size * repeats_);
    context.ParallelFor(size, static_cast<double>(repeats_), [&](Chunk chunk) {
      for (int64_t copy = 0; copy < repeats_; ++copy) {
        float* to = repeated.data() + copy;
        for (int64_t at = chunk.begin; at < chunk.end; ++at) to[at * repeats_] = problem.x[at];
      }
    });
    RunOn(context, repeated.data(), problem);
  }

 private:
  void RunOn(const Context& context, const float* x, const ConvolutionProblem& given) const {
    const ChannelwiseProblem problem = {x, weights_.data(), given.y, given.batch, channels_, given.window, group_};
    const auto& [depth, height, width] = problem.window.axes;
    if (group_ == 1 && depth.kernel == 1 && height.kernel == width.kernel && (width.kernel == 3 || width.kernel == 5) &&
        width.stride <= 2 && width.dilation == 1 && given.epilogue.scale == 1) {
      return RunSquare(context, problem, given.epilogue);
    }
    ForEachRun(context, problem, [&](WindowRun& run, const RunPlace& place) {
      run.epilogue = given.epilogue.At(run.y - problem.y, place.channel);
      kernel_(run);
      ActivateUnlessClamped(given.epilogue.activation, run.y, run.pixels, run.channels, channels_, isa_);
    });
  }

  void RunSquare(const Context& context, const ChannelwiseProblem& problem, const Epilogue& epilogue) const {
    const WindowAxis &depth = problem.window.axes[0], &height = problem.window.axes[1], &width = problem.window.axes[2];
    const auto kernel = Kernels<SquareKernels>(isa_).convolve[width.kernel / 2 - 1][width.stride - 1];
    // Rows that share lines go together, as one tall output.
    const int rows = height.stride == width.stride && height.dilation == 1 ? SquareRun::kMostRows : 1;
    ChannelwiseProblem bands = problem;
    bands.window.axes[1].output = CeilDivide(height.output, rows);
    bands.window.axes[1].kernel *= rows;
    ForEachStretch(context, bands, [&](int64_t band, IndexRange pixels, IndexRange channels) {
      const OutputLine line(bands.window, band);
      const int64_t top = line.height * rows, plane = line.image * depth.output + line.depth;
      const int64_t offset = ((plane * height.output + top) * width.output + pixels.begin) * channels_ + channels.begin;
      SquareRun run = {.rows = static_cast<int>(std::min<int64_t>(rows, height.output - top)),
                       .pixels = pixels.size(),
                       .channels = channels.size(),
                       .step = channels_,
                       .row_step = width.output * channels_,
                       .first = Position(width, pixels.begin, 0),
                       .width = width.input,
                       .weights = problem.weights + channels.begin,
                       .y = problem.y + offset,
                       .epilogue = epilogue.At(offset, channels.begin)};
      const int64_t z = Position(depth, line.depth, 0);
      for (int64_t tap = 0; tap < (run.rows - 1) * height.stride + height.kernel; ++tap) {
        const int64_t y = Position(height, top, tap);
        if (!IsOnImage(depth, z) || !IsOnImage(height, y) || width.input == 0) continue;
        run.lines[tap] =
            problem.x + ((line.image * depth.input + z) * height.input + y) * width.input * channels_ + channels.begin;
      }
      kernel(run);
      for (int row = 0; row < run.rows; ++row) {
        ActivateUnlessClamped(epilogue.activation, run.y + row * run.row_step, run.pixels, run.channels, channels_,
                              isa_);
      }
    });
  }

  Isa isa_;
  WindowKernels::Kernel kernel_;
  int64_t group_, repeats_, channels_, size_;
  Scratch<float> weights_;
};

}  // namespace

std::unique_ptr<ConvolutionMethod> PackDepthwise(const Filter& filter, Isa isa) {
  constexpr int64_t kWidestGroup = 8;
  const auto inputs = static_cast<uint64_t>(filter.inputs);
  const bool repeats = inputs == 1 && filter.groups > 1;
  if (filter.outputs == 0 || filter.outputs > kWidestGroup) return nullptr;
  if (!repeats && (filter.outputs != filter.inputs || !std::has_single_bit(inputs))) return nullptr;
  const WindowKernels::Kernel kernel = Kernels<WindowKernels>(isa).weighted_sum[std::countr_zero(inputs)];
  return kernel != nullptr ? std::make_unique<Depthwise>(filter, kernel, isa) : nullptr;
}

}  // namespace ortolan
