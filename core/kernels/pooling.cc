#include "kernels/pooling.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/vector_math.h"
#include "kernels/window_geometry.h"
#include "kernels/window_runs.h"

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

// With few channels, vectors are better filled along the line: this computes a window at every float of it, and keeps
// those that the stride asks for.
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

// With a single channel and wide windows, vectors are best filled along the window.
void PoolAlongWindows(const VectorMath& math, Arithmetic operation, const WindowRun& run) {
  WindowRun::Taps planes = run.taps[0], lines = run.taps[1], taps = run.taps[2];
  if (lines.x_step == taps.count) taps.count *= std::exchange(lines.count, 1);
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel) {
    float total = math.reduce(operation, nullptr, 0);
    for (int64_t plane = 0; plane < planes.count; ++plane) {
      for (int64_t line = 0; line < lines.count; ++line) {
        const float* x = run.x + pixel * run.x_step + plane * planes.x_step + line * lines.x_step;
        const float part = math.reduce(operation, x, taps.count);
        if (operation == Arithmetic::kAdd) {
          total += part;
        } else if (part > total || std::isnan(part)) {
          total = part;
        }
      }
    }
    run.y[pixel] = total * run.finish.scale;
  }
}

}  // namespace

void Pool(const Context& context, const PoolProblem& problem, Isa isa) {
  const Window window = Tamed(problem.window);
  const bool max = problem.kind == PoolProblem::kMax;
  const WindowKernels::Kernel kernel = max ? Kernels<WindowKernels>(isa).max : Kernels<WindowKernels>(isa).sum;
  constexpr int64_t kFewFloats = 8, kManyTaps = 24;
  const auto pool = [&](WindowRun& run, const RunPlace& place) {
    run.finish.scale = static_cast<float>(1 / Divisor(problem.kind, window, run, place));
    const auto& [planes, lines, taps] = run.taps;
    const int64_t adjacent_taps = taps.count * (lines.x_step == taps.count ? lines.count : 1);
    if (problem.channels == 1 && taps.x_step == 1 && adjacent_taps >= kManyTaps) {
      PoolAlongWindows(Kernels<VectorMath>(isa), max ? Arithmetic::kMax : Arithmetic::kAdd, run);
    } else if (run.pixels > 1 && taps.count > 0 && run.x_step <= kFewFloats) {
      PoolAlongLine(kernel, run);
    } else {
      kernel(run);
    }
  };
  ForEachRun(context, {problem.x, nullptr, problem.y, problem.batch, problem.channels, window}, pool);
}

}  // namespace ortolan
