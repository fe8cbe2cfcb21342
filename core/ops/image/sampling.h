#pragma once

// Interpolation that Resize, GridSample, RoiAlign and DeformConv share.

#include <cmath>
#include <cstdint>

#include "base/threads/context.h"
#include "graph/dim.h"
#include "kernels/norm/channel_kernels.h"
#include "ortolan/function_ref.h"
#include "tensor/tensor.h"

namespace ortolan {

enum class Fractions : uint8_t { kRounded, kDropped };

// Applies a linear map of float32 or float64 tensors to a tensor of any type of numbers. Integers saturate, and the two
// parts of complex numbers go through it in turn.
Tensor OnReals(const Context& context, const Tensor& x, FunctionRef<Tensor(const Tensor&)> map,
               Fractions fractions = Fractions::kRounded);

// Copies runs of `channels` elements of any type, from offsets in `x` to adjacent places in `y`. A negative offset
// gives zeros.
void PickPixels(const Context& context, DataType type, const std::byte* x, const int64_t* offsets, int64_t pixels,
                int64_t channels, std::byte* y);

// A limit on the rank, since the number of neighbours at least doubles with each axis.
void RequireFewSampledAxes(const Dims& x);

// Keys' cubic kernel with the parameter `a`.
template <class T>
T CubicWeight(T distance, T a) {
  const T x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : 0;
}

// Rounds down. What is not a number, or is far outside any image, gives an index that is outside too.
template <class T>
int64_t FloorIndex(T position) {
  constexpr auto kFar = static_cast<T>(int64_t{1} << 60);
  if (!(std::abs(position) < kFar)) return static_cast<int64_t>(position > 0 ? kFar : -kFar);
  const auto index = static_cast<int64_t>(position);
  return index - (static_cast<T>(index) > position);
}

// Lists the pixels around one point and their weights, an axis at a time.
template <class T>
class Neighbours {
 public:
  Neighbours(int64_t* offsets, T* weights, T factor) : offsets_(offsets), weights_(weights) {
    *offsets = 0;
    *weights = factor;
  }

  // Takes the offsets along one more axis, of which those outside the image are negative.
  template <int kTaps>
  void Add(const int64_t (&offsets)[kTaps], const T (&weights)[kTaps]) {
    for (int tap = kTaps; tap-- > 0;) {
      for (int64_t i = 0; i < count_; ++i) {
        offsets_[tap * count_ + i] = (offsets_[i] | offsets[tap]) < 0 ? -1 : offsets_[i] + offsets[tap];
        weights_[tap * count_ + i] = weights_[i] * weights[tap];
      }
    }
    count_ *= kTaps;
  }

  // Interpolates linearly along an axis that has zeros beyond its ends.
  void AddLinear(T position, int64_t size, int64_t step) {
    const int64_t low = FloorIndex(position);
    const T fraction = position - static_cast<T>(low);
    const auto offset = [&](int64_t index) { return index >= 0 && index < size ? index * step : -1; };
    Add({offset(low), offset(low + 1)}, {1 - fraction, fraction});
  }

  BlendTable<T> table() const { return {offsets_, weights_, count_}; }

 private:
  int64_t* offsets_;
  T* weights_;
  int64_t count_ = 1;
};

}  // namespace ortolan
