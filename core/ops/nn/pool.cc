#include "ops/nn/pool.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/conv/window_geometry.h"
#include "kernels/elementwise/vector_math.h"

namespace ortolan {
namespace {

// Calls the body for each output pixel, with its offset, its index in its image, and the offset of that image.
void ForEachWindow(const Context& context, const Images& x, const WindowAxes& axes,
                   FunctionRef<void(int64_t at, int64_t output, int64_t image_at)> body) {
  const int64_t outputs = Volume(axes, &WindowAxis::output);
  double taps = 1;
  for (const WindowAxis& axis : axes) taps *= static_cast<double>(std::min(axis.kernel, axis.input));
  context.ParallelFor(x.count * outputs, (1 + taps) * static_cast<double>(10 + x.channels), [&](Chunk chunk) {
    for (int64_t item = chunk.begin; item < chunk.end; ++item) {
      body(item * x.channels, item % outputs, item / outputs * x.pixels * x.channels);
    }
  });
}

}  // namespace

double Divisor(PoolProblem::Kind kind, const WindowAxes& axes, int64_t output) {
  double divisor = 1;
  for (size_t index = axes.size(); kind != PoolProblem::kSum && index-- > 0; output /= axes[index].output) {
    const WindowAxis& axis = axes[index];
    const IndexRange image = {0, axis.input}, padded = {-axis.pad_before, axis.input + axis.pad_after};
    divisor *=
        static_cast<double>(TapsOn(axis, output % axis.output, kind == PoolProblem::kAverage ? image : padded).size());
  }
  return divisor;
}

void PoolImages(const Context& context, PoolProblem::Kind kind, const Images& x, const WindowAxes& axes, Tensor y) {
  if (y.type() == DataType::kFloat32 && axes.size() <= Window::kAxes) {
    return Pool(context, {kind, x.tensor.data<float>(), y.data<float>(), x.count, x.channels, ToWindow(axes)});
  }
  if (kind == PoolProblem::kMax) {
    return FindMaxima(context, x, axes, y, Tensor(DataType::kInt64, y.shape(), context.memory()));
  }
  Dispatch<float, double>(y.type(), [&]<class T> {
    ForEachWindow(context, x, axes, [&](int64_t at, int64_t output, int64_t image_at) {
      T* sums = y.data<T>() + at;
      std::fill_n(sums, x.channels, 0);
      ForEachTap(axes, output, [&](int64_t /*tap*/, int64_t pixel) {
        const T* values = x.tensor.data<T>() + image_at + pixel * x.channels;
        for (int64_t channel = 0; channel < x.channels; ++channel) sums[channel] += values[channel];
      });
      const auto divisor = static_cast<T>(Divisor(kind, axes, output));
      for (int64_t channel = 0; channel < x.channels; ++channel) sums[channel] /= divisor;
    });
  });
}

void PoolWholeImages(const Context& context, PoolProblem::Kind kind, const Images& x, Tensor y) {
  if (y.type() != DataType::kFloat32 || x.channels != 1) {
    return PoolImages(context, kind, x, {{.kernel = std::max<int64_t>(x.pixels, 1), .input = x.pixels}}, y);
  }
  const auto reduce = Kernels<VectorMath>().reduce;
  const ScalarOp operation = kind == PoolProblem::kMax ? ScalarOp::kMax : ScalarOp::kAdd;
  const float divisor = kind == PoolProblem::kAverage ? static_cast<float>(x.pixels) : 1;
  const float* planes = x.tensor.data<float>();
  float* results = y.data<float>();
  context.ParallelFor(x.count, 20 + static_cast<double>(x.pixels) / 8, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i)
      results[i] = reduce(operation, planes + i * x.pixels, x.pixels) / divisor;
  });
}

void FindMaxima(const Context& context, const Images& x, const WindowAxes& axes, Tensor y, Tensor indices) {
  Dispatch<float, double>(y.type(), [&]<class T> {
    ForEachWindow(context, x, axes, [&](int64_t at, int64_t output, int64_t image_at) {
      T* maxima = y.data<T>() + at;
      int64_t* places = indices.data<int64_t>() + at;
      std::fill_n(maxima, x.channels, -std::numeric_limits<T>::infinity());
      std::fill_n(places, x.channels, -1);
      ForEachTap(axes, output, [&](int64_t /*tap*/, int64_t pixel) {
        const int64_t channels = x.channels;
        const T* values = x.tensor.data<T>() + image_at + pixel * channels;
        if (places[0] < 0) std::fill_n(places, channels, pixel);
        // Uses masks, since branches would be mispredicted on random data. The first NaN wins.
        for (int64_t channel = 0; channel < channels; ++channel) {
          const T value = values[channel], most = maxima[channel];
          const int64_t wins = static_cast<int64_t>(!(value <= most)) & static_cast<int64_t>(!std::isnan(most));
          places[channel] += (pixel - places[channel]) & -wins;
          maxima[channel] = std::isnan(value) ? value : std::max(most, value);
        }
      });
    });
  });
}

}  // namespace ortolan
