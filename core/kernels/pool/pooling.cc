#include "kernels/pool/pooling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/conv/window_geometry.h"
#include "kernels/conv/window_runs.h"
#include "kernels/elementwise/vector_math.h"
#include "kernels/pool/plane_pool_kernels.h"

namespace ortolan {
namespace {

// What the sums of a run are divided by.
double Divisor(PoolProblem::Kind kind, const Window& window, const WindowRun& run, const RunPlace& place) {
  double divisor = 1;
  for (int index = 0; index < Window::kAxes; ++index) {
    const WindowAxis& axis = window.axes[index];
    const IndexRange padded = {-axis.pad_before, axis.input + axis.pad_after};
    if (kind == PoolProblem::kAverage) divisor *= static_cast<double>(run.taps[index].count);
    if (kind == PoolProblem::kAverageWithPadding) {
      divisor *= static_cast<double>(TapsOn(axis, place.output[index], padded).size());
    }
  }
  return divisor;
}

// With few channels, vectors are better filled along the line. This computes a window at every position of the line,
// and keeps those that the stride selects.
void PoolAlongLine(WindowKernels::Kernel kernel, const WindowRun& run) {
  constexpr int64_t kBuffer = 1024;
  float buffer[kBuffer];
  WindowRun dense = run;
  dense.pixels = 1;
  if (run.x_step == run.channels) {
    dense.channels = run.pixels * run.channels;
    return kernel(dense);
  }
  dense.y = buffer;
  for (int64_t first = 0, most = kBuffer / run.x_step; first < run.pixels; first += most) {
    const int64_t pixels = std::min(most, run.pixels - first);
    dense.x = run.x + first * run.x_step;
    dense.channels = (pixels - 1) * run.x_step + run.channels;
    kernel(dense);
    for (int64_t channel = 0; channel < run.channels; ++channel) {
      float* y = run.y + first * run.y_step + channel;
      for (int64_t pixel = 0; pixel < pixels; ++pixel) y[pixel * run.y_step] = buffer[pixel * run.x_step + channel];
    }
  }
}

// Pools large windows a part at a time, and combines the parts in double precision, so that the error of a sum does not
// grow with its length. With a single channel, this also lets vectors run along the window.
class PoolInParts {
 public:
  PoolInParts(const Context& context, bool max, WindowKernels::Kernel kernel, Isa isa)
      : context_(context), max_(max), kernel_(kernel), math_(Kernels<VectorMath>(isa)) {}

  void operator()(const WindowRun& run) const {
    for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
      for (int64_t channel = 0; channel < run.channels; channel += kChannels) {
        const int64_t count = std::min(kChannels, run.channels - channel);
        double totals[kChannels];
        std::fill_n(totals, count, max_ ? -std::numeric_limits<double>::infinity() : 0);
        AddWindow(run, run.x + pixel * run.x_step + channel, count, totals);
        float* y = run.y + pixel * run.y_step + channel;
        for (int64_t at = 0; at < count; ++at) y[at] = static_cast<float>(totals[at] * run.epilogue.scale);
      }
    }
  }

 private:
  static constexpr int64_t kChannels = 128;

  void AddWindow(const WindowRun& run, const float* x, int64_t channels, double* totals) const {
    const auto& [planes, lines, taps] = run.taps;
    const bool along_taps = taps.x_step == 1;
    const int64_t most = along_taps ? 1 << 20 : 256;
    float results[kChannels];
    WindowRun part = {.pixels = 1, .channels = channels, .taps = {{1}, {1}, taps}, .y = results};
    for (int64_t line = 0; line < planes.count * lines.count; ++line) {
      const float* start = x + line / lines.count * planes.x_step + line % lines.count * lines.x_step;
      for (int64_t first = 0; first < taps.count; first += most) {
        if (first > 0 || line > 0) context_.CheckStop();
        part.x = start + first * taps.x_step;
        part.taps[2].count = std::min(most, taps.count - first);
        if (along_taps) {
          results[0] = math_.reduce(max_ ? ScalarOp::kMax : ScalarOp::kAdd, part.x, part.taps[2].count);
        } else {
          kernel_(part);
        }
        for (int64_t at = 0; at < channels; ++at) totals[at] = Combine(totals[at], results[at]);
      }
    }
  }

  double Combine(double total, double part) const {
    if (!max_) return total + part;
    return part > total || std::isnan(part) ? part : total;
  }

  const Context& context_;
  bool max_;
  WindowKernels::Kernel kernel_;
  const VectorMath& math_;
};

// Treats the lines of a window as one line if they are contiguous in memory.
void JoinLines(WindowRun& run) {
  auto& [planes, lines, taps] = run.taps;
  if (lines.count > 1 && lines.x_step == taps.count * taps.x_step) taps.count *= std::exchange(lines.count, 1);
}

// Whether each input is in so many windows along an axis that a second pass pays.
bool Overlap(const WindowAxis& axis) {
  return axis.kernel / 5 >= axis.stride && axis.output >= 5 && axis.output <= axis.input;
}

void PoolPlanes(const Context& context, const PoolProblem& problem, Isa isa) {
  const WindowAxis &rows = problem.window.axes[1], &columns = problem.window.axes[2];
  const auto counted = [&](const WindowAxis& axis) -> PlanePool::Bounds {
    if (problem.kind == PoolProblem::kAverage) return {0, axis.input};
    return {-axis.pad_before, axis.input + axis.pad_after};
  };
  const PlanePool pool = {rows,      columns,  problem.kind != PoolProblem::kSum, counted(rows), counted(columns),
                          problem.x, problem.y};
  const PlanePoolKernels& kernels = Kernels<PlanePoolKernels>(isa);
  const PlanePoolKernels::Kernel kernel = problem.kind == PoolProblem::kMax ? kernels.max : kernels.sum;
  const double cycles = 20 + static_cast<double>(columns.input * (rows.kernel + columns.kernel)) / 8;
  context.ParallelFor(problem.batch * rows.output, cycles,
                      [&](Chunk chunk) { kernel(pool, chunk.begin, chunk.size()); });
}

}  // namespace

bool SuitsPlanes(const Window& window) {
  constexpr int64_t kSmall = 16, kShortestLine = 12;
  const auto is_small = [&](const WindowAxis& axis) {
    return axis.dilation == 1 && std::max({axis.kernel, axis.stride, axis.pad_before, axis.pad_after}) <= kSmall;
  };
  const auto& [depth, rows, columns] = window.axes;
  return depth.input == 1 && depth.output == 1 && depth.kernel == 1 && depth.pad_before == 0 && is_small(rows) &&
         is_small(columns) && columns.stride <= 2 && columns.output >= kShortestLine &&
         std::max(columns.input, columns.output * columns.stride) <= PlanePool::kLongestLine - kSmall;
}

void Pool(const Context& context, const PoolProblem& problem, Isa isa) {
  if (problem.channels == 1 && SuitsPlanes(problem.window)) return PoolPlanes(context, problem, isa);
  const Window window = WithoutOverflow(problem.window);
  const bool max = problem.kind == PoolProblem::kMax;
  if (const WindowAxis &rows = window.axes[1], &columns = window.axes[2]; max && Overlap(rows) && Overlap(columns)) {
    // The maximum of a window is that of its lines' maxima, which neighbouring windows share.
    Window along = window, across = window;
    along.axes[0] = {.input = window.axes[0].input, .output = window.axes[0].input};
    along.axes[1] = {.input = rows.input, .output = rows.input};
    across.axes[2] = {.input = columns.output, .output = columns.output};
    const Scratch<float> lines(
        context, CheckedMultiply(Volume(along, &WindowAxis::output), CheckedMultiply(problem.batch, problem.channels)));
    Pool(context, {problem.kind, problem.x, lines.data(), problem.batch, problem.channels, along}, isa);
    return Pool(context, {problem.kind, lines.data(), problem.y, problem.batch, problem.channels, across}, isa);
  }
  const WindowKernels::Kernel kernel = max ? Kernels<WindowKernels>(isa).max : Kernels<WindowKernels>(isa).sum;
  const PoolInParts pool_in_parts(context, max, kernel, isa);
  constexpr int64_t kFewFloats = 8, kLongLine = 24, kLargeWindow = 1024;
  const auto pool = [&](WindowRun& run, const RunPlace& place) {
    run.epilogue.scale = static_cast<float>(1 / Divisor(problem.kind, window, run, place));
    JoinLines(run);
    const auto& [planes, lines, taps] = run.taps;
    if (planes.count * lines.count * taps.count > kLargeWindow || (taps.x_step == 1 && taps.count >= kLongLine)) {
      pool_in_parts(run);
    } else if (run.pixels > 1 && taps.count > 0 && run.x_step <= kFewFloats) {
      PoolAlongLine(kernel, run);
    } else {
      kernel(run);
    }
  };
  ForEachRun(context, {problem.x, nullptr, problem.y, problem.batch, problem.channels, window}, pool);
}

}  // namespace ortolan
