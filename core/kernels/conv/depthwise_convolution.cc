#include <bit>

#include "kernels/conv/convolution_method.h"
#include "kernels/conv/square_kernels.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/conv/window_runs.h"

namespace ortolan {
namespace {

// For groups of 1, 2, 4 or 8 input channels. Null if a group fills a vector.
WindowKernels::Kernel KernelFor(int64_t inputs, Isa isa) {
  return Kernels<WindowKernels>(isa).weighted_sum[std::countr_zero(static_cast<uint64_t>(inputs))];
}

// How many channels' weights lie side by side.
int64_t BlockOf(const FilterLayout& layout) {
  return layout.inputs > 1 ? LanesOf(layout.matrices.isa) : std::max<int64_t>(layout.output_channels(), 1);
}

int64_t DepthwiseBytes(const FilterLayout& layout) {
  return RoundUp(layout.output_channels(), BlockOf(layout)) * layout.inputs * layout.taps * kFloatBytes;
}

void PackDepthwise(const Context& /*context*/, const Filter& filter, const FilterLayout& layout, std::byte* to) {
  const int64_t group = filter.inputs, block = BlockOf(layout), tap_step = group * block;
  auto* packed = reinterpret_cast<float*>(to);
  const auto block_of = [&](int64_t channel) { return packed + channel / block * filter.taps * tap_step; };
  // The last vector may reach beyond the channels.
  std::fill(block_of(layout.output_channels()), packed + DepthwiseBytes(layout) / kFloatBytes, 0.0F);
  filter.ForEachPiece([&](const FilterPiece& piece) {
    const float* weight = piece.weights;
    for (int64_t output = piece.outputs.begin; output < piece.outputs.end; ++output) {
      for (int64_t input = piece.inputs.begin; input < piece.inputs.end; ++input) {
        const int64_t channel = (output & -group) + input;
        float* first = block_of(channel) + (channel ^ output) * block + channel % block;
        for (int64_t tap = 0; tap < filter.taps; ++tap) first[tap * tap_step] = *weight++;
      }
    }
  });
}

void RunSquare(const Context& context, const ChannelwiseProblem& problem, const Epilogue& epilogue, Isa isa) {
  const WindowAxis &depth = problem.window.axes[0], &height = problem.window.axes[1], &width = problem.window.axes[2];
  const auto kernel = Kernels<SquareKernels>(isa).convolve[width.kernel / 2 - 1][width.stride - 1];
  const int64_t step = problem.channels;
  // Rows of outputs whose windows share input lines are computed together, as if they were one tall output.
  const int rows = height.stride == width.stride && height.dilation == 1 ? SquareRun::kMostRows : 1;
  ChannelwiseProblem bands = problem;
  bands.window.axes[1].output = CeilDivide(height.output, rows);
  bands.window.axes[1].kernel *= rows;
  ForEachLineSegment(context, bands, [&](int64_t band, IndexRange pixels, IndexRange channels) {
    const OutputLine line(bands.window, band);
    const int64_t top = line.height * rows, plane = line.image * depth.output + line.depth;
    const int64_t offset = ((plane * height.output + top) * width.output + pixels.begin) * step + channels.begin;
    SquareRun run = {.rows = static_cast<int>(std::min<int64_t>(rows, height.output - top)),
                     .pixels = pixels.size(),
                     .channels = channels.size(),
                     .step = step,
                     .row_step = width.output * step,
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
          problem.x + ((line.image * depth.input + z) * height.input + y) * width.input * step + channels.begin;
    }
    kernel(run);
    for (int row = 0; row < run.rows; ++row) {
      FinishEpilogue(epilogue.At(offset + row * run.row_step, channels.begin), run.y + row * run.row_step, run.pixels,
                     run.channels, step, isa);
    }
  });
}

void RunRectangle(const Context& context, const ChannelwiseProblem& problem, const Epilogue& epilogue, Isa isa) {
  const WindowAxis &depth = problem.window.axes[0], &height = problem.window.axes[1], &width = problem.window.axes[2];
  const int64_t step = problem.channels, dilation = width.dilation;
  ForEachLineSegment(context, problem, [&](int64_t number, IndexRange pixels, IndexRange channels) {
    const OutputLine line(problem.window, number);
    const int64_t z = Position(depth, line.depth, 0),
                  offset = (number * width.output + pixels.begin) * step + channels.begin;
    for (int64_t phase = 0; phase < std::min(dilation, pixels.size()); ++phase) {
      const int64_t first = Position(width, pixels.begin + phase, 0), start = (first % dilation + dilation) % dilation;
      RectangleRun run = {.pixels = StepsBelow(pixels.size() - phase, dilation),
                          .channels = channels.size(),
                          .step = step * dilation,
                          .tap_step = step,
                          .height = height.kernel,
                          .taps = width.kernel,
                          .first = (first - start) / dilation,
                          .width = StepsBelow(width.input - start, dilation),
                          .weights = problem.weights + channels.begin,
                          .y = problem.y + offset + phase * step,
                          .epilogue = epilogue.At(offset + phase * step, channels.begin)};
      for (int64_t tap = 0; tap < height.kernel; ++tap) {
        const int64_t y = Position(height, line.height, tap);
        if (!IsOnImage(depth, z) || !IsOnImage(height, y) || run.width == 0) continue;
        run.lines[tap] = problem.x +
                         (((line.image * depth.input + z) * height.input + y) * width.input + start) * step +
                         channels.begin;
      }
      Kernels<SquareKernels>(isa).convolve_rectangle(run);
    }
    FinishEpilogue(epilogue.At(offset, channels.begin), problem.y + offset, pixels.size(), channels.size(), step, isa);
  });
}

void RunDepthwise(const Context& context, const PackedFilter& filter, const ConvolutionProblem& given) {
  const FilterLayout& layout = filter.layout;
  const Isa isa = layout.matrices.isa;
  ChannelwiseProblem problem = {given.x,
                                reinterpret_cast<const float*>(filter.data),
                                given.y,
                                given.batch,
                                layout.output_channels(),
                                given.window,
                                layout.inputs,
                                BlockOf(layout)};
  // Where one input channel feeds several outputs, a copy of the image repeats it for each.
  std::optional<Scratch<float>> repeated;
  if (const int64_t repeats = layout.outputs / layout.inputs; repeats > 1) {
    const int64_t size = given.batch * Volume(given.window, &WindowAxis::input) * layout.groups;
    problem.x = repeated.emplace(context, size * repeats).data();
    context.ParallelFor(size, static_cast<double>(repeats), [&](Chunk chunk) {
      for (int64_t copy = 0; copy < repeats; ++copy) {
        float* to = repeated->data() + copy;
        for (int64_t at = chunk.begin; at < chunk.end; ++at) to[at * repeats] = given.x[at];
      }
    });
  }
  const auto& [depth, height, width] = problem.window.axes;
  if (layout.inputs == 1 && depth.kernel == 1 && given.epilogue.scale == 1) {
    if (height.kernel == width.kernel && (width.kernel == 3 || width.kernel == 5) && width.stride <= 2 &&
        width.dilation == 1) {
      return RunSquare(context, problem, given.epilogue, isa);
    }
    // A strip may be too short for this where its image is not. It then has one line, which both kernels add up alike.
    if (width.stride == 1 && width.kernel >= 3 && height.kernel <= RectangleRun::kMostLines &&
        width.output / 4 >= width.dilation) {
      return RunRectangle(context, problem, given.epilogue, isa);
    }
  }
  const WindowKernels::Kernel kernel = KernelFor(layout.inputs, isa);
  ForEachRun(context, problem, [&](WindowRun& run, const RunPlace& place) {
    run.epilogue = given.epilogue.At(run.y - problem.y, place.channel);
    kernel(run);
    FinishEpilogue(run.epilogue, run.y, run.pixels, run.channels, problem.channels, isa);
  });
}

}  // namespace

constinit const ConvolutionMethod kDepthwiseConvolution = {DepthwiseBytes, PackDepthwise, RunDepthwise};

// Each multiply-add has a load of its own, except in the kernels for groups of one channel.
double DepthwiseCycles(const Filter& filter, Isa isa) {
  const double products = static_cast<double>(filter.taps * filter.inputs) * (filter.inputs == 1 ? 1.2 : 1.5);
  return static_cast<double>(CeilDivide(filter.groups * filter.outputs, LanesOf(isa))) *
         (products + (filter.inputs == 1 ? 2 : 10));
}

// A group must have as many outputs as inputs, or a single input.
bool SuitsDepthwise(const Filter& filter, Isa isa) {
  constexpr int64_t kWidestGroup = 8;
  if (filter.outputs == 0 || filter.outputs > kWidestGroup) return false;
  const bool square = filter.outputs == filter.inputs && std::has_single_bit(static_cast<uint64_t>(filter.inputs));
  return (square || (filter.inputs == 1 && filter.groups > 1)) && KernelFor(filter.inputs, isa) != nullptr;
}

}  // namespace ortolan
