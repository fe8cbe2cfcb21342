#include "providers/cuda/kernels/activation.cuh"
#include "providers/cuda/kernels/windows.h"

namespace ortolan::cuda {
namespace {

__host__ __device__ int64_t Taps(const Window& window) {
  return window.axes[0].kernel * window.axes[1].kernel * window.axes[2].kernel;
}

// The window of one output pixel.
struct Place {
  int64_t starts[Window::kAxes];  // Where its first tap falls.
  int64_t image;

  __device__ Place(const Window& window, int64_t pixel) {
#pragma unroll
    for (int axis = Window::kAxes - 1; axis >= 0; --axis) {
      const WindowAxis& along = window.axes[axis];
      starts[axis] = pixel % along.output * along.stride - along.pad_before;
      pixel /= along.output;
    }
    image = pixel;
  }
};

// How many taps fall before a position.
__device__ int64_t TapsBefore(const WindowAxis& axis, int64_t start, int64_t position) {
  const int64_t room = Larger<int64_t>(position - start, 0);
  return Smaller(axis.dilation == 1 ? room : Tiles(room, axis.dilation), axis.kernel);
}

template <class T, int kCount>
__global__ void Unfold(const UnfoldProblem problem) {
  const Images& x = problem.x;
  const int64_t depth = x.channels / problem.groups, packs = depth / kCount, taps = Taps(x.window);
  for (int64_t item = FirstItem(); item < problem.pixels * problem.groups * taps * packs; item += ItemStep()) {
    const int64_t run = item / packs, channel = run / taps % problem.groups * depth + item % packs * kCount;
    const Place place(x.window, problem.first_pixel + run / taps / problem.groups);
    int64_t tap = run % taps, offset = place.image * x.image_stride + channel * x.channel_stride;
    bool inside = true;
#pragma unroll
    for (int axis = Window::kAxes - 1; axis >= 0; --axis) {
      const WindowAxis& along = x.window.axes[axis];
      const int64_t position = place.starts[axis] + tap % along.kernel * along.dilation;
      tap /= along.kernel;
      inside = inside && position >= 0 && position < along.input;
      if (inside) offset += position * x.strides[axis];
    }
    Store(static_cast<T*>(problem.rows) + item * kCount,
          inside ? Load<kCount>(static_cast<const T*>(x.data) + offset) : Pack<T, kCount>{});
  }
}

// Calls `visit` with each tap that falls on a position, and the window that it belongs to.
template <class Visit>
__device__ void ForTapsOn(const WindowAxis& axis, int64_t position, Visit visit) {
  const int64_t padded = position + axis.pad_before, reach = (axis.kernel - 1) * axis.dilation;
  const int64_t end = Smaller(padded / axis.stride + 1, axis.output);
  for (int64_t window = Tiles(Larger<int64_t>(padded - reach, 0), axis.stride); window < end; ++window) {
    const int64_t distance = padded - window * axis.stride;
    if (axis.dilation == 1) {
      visit(distance, window);
    } else if (distance % axis.dilation == 0) {
      visit(distance / axis.dilation, window);
    }
  }
}

template <class T>
__global__ void Fold(const FoldProblem problem) {
  const auto& axes = problem.window.axes;
  const int64_t taps = Taps(problem.window), members = problem.channels / problem.groups;
  for (int64_t item = FirstItem(); item < problem.pixels * problem.channels; item += ItemStep()) {
    const int64_t channel = item % problem.channels, pixel = item / problem.channels;
    const int64_t line = pixel / axes[2].input, plane = line / axes[1].input, image = plane / axes[0].input;
    const float* const own = problem.rows + channel / members * taps * members + channel % members;
    float total = problem.bias != nullptr ? static_cast<float>(static_cast<const T*>(problem.bias)[channel]) : 0;
    ForTapsOn(axes[0], plane % axes[0].input, [&](int64_t layer_tap, int64_t layer) {
      ForTapsOn(axes[1], line % axes[1].input, [&](int64_t row_tap, int64_t row) {
        ForTapsOn(axes[2], pixel % axes[2].input, [&](int64_t column_tap, int64_t column) {
          const int64_t window = ((image * axes[0].output + layer) * axes[1].output + row) * axes[2].output + column;
          const int64_t tap = (layer_tap * axes[1].kernel + row_tap) * axes[2].kernel + column_tap;
          total += own[window * taps * problem.channels + tap * members];
        });
      });
    });
    static_cast<T*>(problem.y)[item] = static_cast<T>(total);
  }
}

template <class T, int kCount>
__global__ void Slide(const SlideProblem problem) {
  const Images& x = problem.x;
  const auto& axes = x.window.axes;
  const int64_t outputs = x.channels * problem.outputs_per_channel, packs = outputs / kCount;
  for (int64_t item = FirstItem(); item < problem.pixels * packs; item += ItemStep()) {
    const int64_t output = item % packs * kCount;
    const Place place(x.window, item / packs);
    int64_t begins[Window::kAxes], ends[Window::kAxes];
    float counted = 1;
#pragma unroll
    for (int axis = 0; axis < Window::kAxes; ++axis) {
      const WindowAxis& along = axes[axis];
      begins[axis] = TapsBefore(along, place.starts[axis], 0);
      ends[axis] = TapsBefore(along, place.starts[axis], along.input);
      counted *= static_cast<float>(problem.kind == SlideProblem::kAverageWithPadding
                                        ? TapsBefore(along, place.starts[axis], along.input + along.pad_after)
                                        : ends[axis] - begins[axis]);
    }
    const auto offset_of = [&](int axis, int64_t tap) {
      return (place.starts[axis] + tap * axes[axis].dilation) * x.strides[axis];
    };
    const int64_t channel = place.image * x.image_stride + output / problem.outputs_per_channel * x.channel_stride;

    float totals[kCount];
    for (float& total : totals) total = problem.kind == SlideProblem::kMax ? -INFINITY : 0;
    for (int64_t layer = begins[0]; layer < ends[0]; ++layer) {
      for (int64_t row = begins[1]; row < ends[1]; ++row) {
        const int64_t line = channel + offset_of(0, layer) + offset_of(1, row);
        for (int64_t column = begins[2]; column < ends[2]; ++column) {
          const auto values = Load<kCount>(static_cast<const T*>(x.data) + (line + offset_of(2, column)));
          Pack<T, kCount> weights{};
          if (problem.kind == SlideProblem::kConvolve) {
            const int64_t tap = (layer * axes[1].kernel + row) * axes[2].kernel + column;
            weights = Load<kCount>(static_cast<const T*>(problem.weights) + tap * outputs + output);
          }
#pragma unroll
          for (int i = 0; i < kCount; ++i) {
            const auto value = static_cast<float>(values.at[i]);
            const float weight = problem.kind == SlideProblem::kConvolve ? static_cast<float>(weights.at[i]) : 1;
            totals[i] = problem.kind == SlideProblem::kMax ? Larger(totals[i], value) : totals[i] + weight * value;
          }
        }
      }
    }

    Pack<T, kCount> results;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (problem.kind == SlideProblem::kAverage || problem.kind == SlideProblem::kAverageWithPadding) {
        totals[i] /= Larger(counted, 1.0F);
      }
      if (problem.bias != nullptr) totals[i] += static_cast<float>(static_cast<const T*>(problem.bias)[output + i]);
      results.at[i] = static_cast<T>(Activate(problem.activation, totals[i]));
    }
    Store(static_cast<T*>(problem.y) + item * kCount, results);
  }
}

}  // namespace

cudaError_t Launch(const UnfoldProblem& problem, cudaStream_t stream) {
  const Images& x = problem.x;
  const Grid grid = GridForItems(problem.pixels * Taps(x.window) * x.channels / (x.packed ? kPack : 1));
  return ForFloats(
      x.type, [&]<class T>(T) { return Start(x.packed ? Unfold<T, kPack> : Unfold<T, 1>, grid, problem, stream); });
}

cudaError_t Launch(const FoldProblem& problem, cudaStream_t stream) {
  const Grid grid = GridForItems(problem.pixels * problem.channels);
  return ForFloats(problem.type, [&]<class T>(T) { return Start(Fold<T>, grid, problem, stream); });
}

cudaError_t Launch(const SlideProblem& problem, cudaStream_t stream) {
  const Images& x = problem.x;
  const Grid grid = GridForItems(problem.pixels * x.channels * problem.outputs_per_channel / (x.packed ? kPack : 1));
  return ForFloats(x.type,
                   [&]<class T>(T) { return Start(x.packed ? Slide<T, kPack> : Slide<T, 1>, grid, problem, stream); });
}

}  // namespace ortolan::cuda
