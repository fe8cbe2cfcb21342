#include "kernels/training/filter_gradient.h"

#include <algorithm>

#include "kernels/conv/window_geometry.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/gemm/small_product.h"
#include "kernels/training/gradient_kernels.h"

namespace ortolan {
namespace {

// The gradient is a sum of terms, one for each pixel or line. It is cut into blocks of output and input channels, one
// for each task. If that gives too few tasks, the terms are cut into slices too, as in a split-K product, and the
// slices' sums are added at the end. For 2 by 2 blocks and 2 slices, the tasks are:
//
//               first half of the terms      second half
//    outputs    | 0 | 1 |                +   | 4 | 5 |
//               | 2 | 3 |                    | 6 | 7 |
//                inputs
struct FilterBlocking {
  int64_t outputs, inputs;  // The most channels of a block.
  int64_t terms, least_slice;
  double cycles_per_term;  // For a whole block.
};

struct FilterBlock {
  int64_t group;
  IndexRange outputs, inputs, terms;
  int thread;
  float* sums;  // Receives a row of [taps, inputs] for each output.
  int64_t stride;
};

// The blocking depends only on the sizes, so the result does not depend on the number of threads.
void SumFilterBlocks(const Context& context, const FilterGradientProblem& problem, const FilterBlocking& blocking,
                     Isa isa, FunctionRef<void(const FilterBlock&)> sum) {
  constexpr int64_t kWantedTasks = 32;
  const int64_t taps = Volume(problem.window, &WindowAxis::kernel);
  const int64_t size = problem.groups * problem.outputs * problem.inputs * taps;
  const int64_t down = CeilDivide(problem.outputs, blocking.outputs);
  const int64_t across = CeilDivide(problem.inputs, blocking.inputs), blocks = problem.groups * down * across;
  const int64_t slices = std::max<int64_t>(1, std::min(kWantedTasks / blocks, blocking.terms / blocking.least_slice));
  const int64_t stride = ScratchStride(taps * blocking.inputs);
  const Scratch<float> sums(context, blocking.outputs * stride, context.threads());
  const Scratch<float> later_slices(context, size, static_cast<int>(slices - 1));
  const auto pack = Kernels<FloatKernels>(isa).copy;

  const double cycles = blocking.cycles_per_term * static_cast<double>(blocking.terms / slices);
  context.ParallelFor(slices * blocks, cycles, [&](Chunk chunk) {
    for (int64_t task = chunk.begin; task < chunk.end; ++task) {
      const auto slice = static_cast<int>(task / blocks);
      const int64_t output = task / across % down * blocking.outputs, input = task % across * blocking.inputs;
      const FilterBlock block = {task % blocks / (down * across),
                                 {output, std::min(problem.outputs, output + blocking.outputs)},
                                 {input, std::min(problem.inputs, input + blocking.inputs)},
                                 PartOf(blocking.terms, slices, slice),
                                 chunk.thread,
                                 sums.data(chunk.thread),
                                 stride};
      sum(block);
      float* to = (slice == 0 ? problem.dw : later_slices.data(slice - 1)) +
                  ((block.group * problem.outputs + output) * problem.inputs + input) * taps;
      const int64_t inputs = block.inputs.size();
      if (taps == 1) pack({block.sums, block.outputs.size(), inputs, stride}, to, problem.inputs);
      for (int64_t row = 0; row < block.outputs.size() && taps > 1; ++row) {
        pack({block.sums + row * stride, inputs, taps, 1, inputs}, to + row * problem.inputs * taps, taps);
      }
    }
  });
  if (slices == 1) return;
  const auto combine = Kernels<VectorMath>(isa).combine;
  context.ParallelFor(size, 0.2 * static_cast<double>(slices), [&](Chunk chunk) {
    float* dw = problem.dw + chunk.begin;
    for (int slice = 0; slice < slices - 1; ++slice) {
      combine(ScalarOp::kAdd, dw, 1, later_slices.data(slice) + chunk.begin, 1, dw, chunk.size());
    }
  });
}

// Calls body(first tap, input line) for each line of a window's taps. The line is a number through the whole batch, or
// negative in the padding.
template <class Body>
void ForEachTapLine(const Window& window, const OutputLine& line, Body body) {
  const auto& [depth, height, width] = window.axes;
  for (int64_t depth_tap = 0, tap = 0; depth_tap < depth.kernel; ++depth_tap) {
    for (int64_t height_tap = 0; height_tap < height.kernel; ++height_tap, tap += width.kernel) {
      const int64_t z = Position(depth, line.depth, depth_tap), y = Position(height, line.height, height_tap);
      body(tap, IsOnImage(depth, z) && IsOnImage(height, y) ? (line.image * depth.input + z) * height.input + y : -1);
    }
  }
}

// Writes a row of [taps, channels] for each of some output pixels. `x` points at the first of those channels.
void Unfold(const FilterGradientProblem& problem, const float* x, int64_t channels, IndexRange pixels, float* rows,
            int64_t stride, const FloatKernels& kernels) {
  const WindowAxis& width = problem.window.axes[2];
  const int64_t pixel_stride = problem.groups * problem.inputs;
  const int64_t step = std::min(width.stride, width.input) * pixel_stride;
  const bool taps_adjoin = channels == pixel_stride && width.dilation == 1;
  const IndexRange whole_windows = taps_adjoin ? OutputsCovering(width, {0, width.kernel}) : IndexRange{0, 0};
  const bool padded = std::ranges::any_of(
      problem.window.axes, [](const WindowAxis& axis) { return axis.pad_before > 0 || axis.pad_after > 0; });
  if (padded) std::fill_n(rows, pixels.size() * stride, 0.0F);

  OutputLine line(problem.window, pixels.begin / width.output);
  for (int64_t done = 0, first = pixels.begin % width.output; done < pixels.size(); first = 0) {
    const IndexRange own = {first, std::min(width.output, first + pixels.size() - done)};
    const IndexRange whole = Within(whole_windows, own);
    ForEachTapLine(problem.window, line, [&](int64_t first_tap, int64_t input_line) {
      if (input_line < 0) return;
      const auto copy = [&](IndexRange outputs, int64_t tap, int64_t taps) {
        if (outputs.size() == 0) return;
        const float* from = x + (input_line * width.input + Position(width, outputs.begin, tap)) * pixel_stride;
        kernels.copy({from, outputs.size(), taps * channels, step},
                     rows + (done + outputs.begin - first) * stride + (first_tap + tap) * channels, stride);
      };
      copy(whole, 0, width.kernel);
      for (int64_t tap = 0; tap < width.kernel && whole.size() < own.size(); ++tap) {
        const IndexRange covering = OutputsCovering(width, {tap, tap + 1});
        copy(Within(covering, {own.begin, whole.begin}), tap, 1);
        copy(Within(covering, {whole.end, own.end}), tap, 1);
      }
    });
    done += own.size();
    line.Advance(problem.window);
  }
}

// dw = dy^T times the unfolded (im2col) image.
void DifferentiateDirectly(const Context& context, const FilterGradientProblem& problem, Isa isa) {
  // Each of the three matrices takes at most a quarter of a level-2 cache of 1 MiB.
  constexpr int64_t kSide = 256, kFloats = 72 * 1024, kMostDepth = 192;
  const int64_t taps = Volume(problem.window, &WindowAxis::kernel);
  const int64_t inputs = std::min(problem.inputs, taps > kSide ? 1 : RoundUp(kSide / taps, kMostLanes));
  const int64_t stride = ScratchStride(taps * inputs), most_rows = std::max<int64_t>(1, kFloats / (taps * inputs));
  const int64_t outputs = std::min({problem.outputs, kSide, most_rows}), depth = std::min(kMostDepth, most_rows);
  const int64_t across_stride = ScratchStride(depth), dy_stride = problem.groups * problem.outputs;
  const Scratch<float> unfolded(context, depth * stride, context.threads());
  const Scratch<float> across(context, outputs * across_stride, context.threads());
  const auto& kernels = Kernels<FloatKernels>(isa);
  const FilterBlocking blocking = {outputs, inputs, problem.batch * Volume(problem.window, &WindowAxis::output),
                                   4 * kMostDepth,
                                   static_cast<double>((outputs + 8) * stride) / (2 * kernels.float32.vector_columns)};
  SumFilterBlocks(context, problem, blocking, isa, [&](const FilterBlock& block) {
    const float* x = problem.x + block.group * problem.inputs + block.inputs.begin;
    const float* dy = problem.dy + block.group * problem.outputs + block.outputs.begin;
    for (int64_t part = 0, parts = CeilDivide(block.terms.size(), depth); part < parts; ++part) {
      context.CheckStop();
      const IndexRange own = PartOf(block.terms.size(), parts, part);
      const IndexRange pixels = {block.terms.begin + own.begin, block.terms.begin + own.end};
      Unfold(problem, x, block.inputs.size(), pixels, unfolded.data(block.thread), stride, kernels);
      kernels.copy({dy + pixels.begin * dy_stride, block.outputs.size(), pixels.size(), 1, dy_stride},
                   across.data(block.thread), across_stride);
      Multiply({block.outputs.size(), taps * block.inputs.size(), pixels.size(), across.data(block.thread),
                across_stride, unfolded.data(block.thread), stride, block.sums, block.stride, part > 0},
               isa);
    }
  });
}

// Vectors run along the groups, so the weights count as one output with an input for each. A term is a line.
void DifferentiateDepthwise(const Context& context, FilterGradientProblem problem, Isa isa) {
  constexpr int64_t kMostChannels = 128, kLeastSlabPixels = 512;
  const int64_t channels = problem.inputs = std::exchange(problem.groups, 1);
  const WindowAxis& width = problem.window.axes[2];
  const int64_t taps = Volume(problem.window, &WindowAxis::kernel), inputs = std::min(channels, kMostChannels);
  const int64_t lines = problem.batch * Volume(problem.window, &WindowAxis::output) / width.output;
  const FilterBlocking blocking = {1, inputs, lines, CeilDivide(kLeastSlabPixels, width.output),
                                   static_cast<double>(taps) * (30 + static_cast<double>(width.output * inputs) / 8)};
  const auto add_columns = Kernels<GradientKernels>(isa).add_columns;
  SumFilterBlocks(context, problem, blocking, isa, [&](const FilterBlock& block) {
    std::fill_n(block.sums, taps * block.inputs.size(), 0.0F);
    OutputLine line(problem.window, block.terms.begin);
    for (int64_t number = block.terms.begin; number < block.terms.end; ++number, line.Advance(problem.window)) {
      context.CheckStop();
      ForEachTapLine(problem.window, line, [&](int64_t first_tap, int64_t input_line) {
        for (int64_t tap = 0; tap < width.kernel && input_line >= 0; ++tap) {
          const IndexRange outputs = OutputsCovering(width, {tap, tap + 1});
          if (outputs.size() == 0) continue;
          const int64_t input = input_line * width.input + Position(width, outputs.begin, tap);
          add_columns({outputs.size(), block.inputs.size(),
                       problem.dy + (number * width.output + outputs.begin) * channels + block.inputs.begin, channels,
                       problem.x + input * channels + block.inputs.begin,
                       std::min(width.stride, width.input) * channels, nullptr, nullptr,
                       block.sums + (first_tap + tap) * block.inputs.size()});
        }
      });
    }
  });
}

}  // namespace

void DifferentiateFilter(const Context& context, const FilterGradientProblem& given, Isa isa) {
  FilterGradientProblem problem = given;
  problem.window = WithoutOverflow(given.window);
  const double operations = 2.0 * static_cast<double>(problem.batch * Volume(problem.window, &WindowAxis::output)) *
                            static_cast<double>(problem.groups * problem.outputs * problem.inputs *
                                                Volume(given.window, &WindowAxis::kernel));
  if (problem.outputs == 1 && problem.inputs == 1) {
    context.Note("depthwise filter gradient", operations);
    DifferentiateDepthwise(context, problem, isa);
  } else {
    // Winograd's method is not used here. Each weight's gradient reads one channel of each image, and after a ReLU
    // those are so sparse that many gradients are exactly zero. The transforms would leave rounding noise there, which
    // Adam scales up.
    context.Note("direct filter gradient", operations);
    DifferentiateDirectly(context, problem, isa);
  }
}

}  // namespace ortolan
