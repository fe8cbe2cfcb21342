#include "ops/nn/channel_statistics.h"

#include <algorithm>

#include "kernels/index_range.h"
#include "kernels/norm/channel_kernels.h"
#include "kernels/norm/normalize_kernels.h"

namespace ortolan {
namespace {

// A thread takes this many values at a time, which are still in its cache for a second pass.
constexpr int64_t kPieceValues = 16384;

// Splits each image into runs of pixels. The split depends only on the image's sizes, so results do not vary with
// threads.
struct Pieces {
  Pieces(const Images& x, int64_t least_pixels)
      : pixels(x.pixels),
        each_image(CeilDivide(pixels, std::max(least_pixels, kPieceValues / x.channels))),
        count(x.count * each_image),
        cycles(30 + 0.5 * static_cast<double>(pixels / each_image * x.channels)) {}

  // Numbered through all images.
  IndexRange Pixels(int64_t piece) const {
    const IndexRange part = PartOf(pixels, each_image, piece % each_image);
    return {piece / each_image * pixels + part.begin, piece / each_image * pixels + part.end};
  }

  int64_t pixels, each_image, count;
  double cycles;
};

template <class T>
void MeasurePiece(const T* x, int64_t pixels, int64_t channels, T* scratch, Spread* spreads) {
  if constexpr (std::is_same_v<T, float>) {
    if (channels == 1) {
      const Moments moments = Kernels<NormalizeKernels>().measure_row(x, pixels, true);
      *spreads = {static_cast<double>(pixels), moments.mean, moments.variance * static_cast<double>(pixels)};
      return;
    }
  }
  std::fill_n(spreads, channels, Spread());
  for (int64_t first = 0; first < pixels; first += ChannelKernels<T>::kMostPixels) {
    const int64_t count = std::min(ChannelKernels<T>::kMostPixels, pixels - first);
    Kernels<ChannelKernels<T>>().measure(x + first * channels, count, channels, scratch, scratch + channels);
    for (int64_t i = 0; i < channels; ++i)
      spreads[i].Merge({static_cast<double>(count), scratch[i], scratch[channels + i]});
  }
}

}  // namespace

void Spread::Merge(const Spread& other) {
  const double apart = other.mean - mean, share = other.count / (count + other.count);
  mean += apart * share;
  squares += other.squares + apart * count * apart * share;
  count += other.count;
}

void MeasureChannels(const Context& context, const Images& x, Spread* spreads) {
  std::fill_n(spreads, x.count * x.channels, Spread());
  if (x.tensor.size() == 0) return;
  const Pieces pieces(x, 128);
  const Scratch<Spread> parts(context, pieces.count * x.channels);
  Dispatch<float, double>(x.tensor.type(), [&]<class T> {
    const Scratch<T> scratch(context, 2 * x.channels, context.threads());
    context.ParallelFor(pieces.count, pieces.cycles, [&](Chunk chunk) {
      for (int64_t piece = chunk.begin; piece < chunk.end; ++piece) {
        const IndexRange pixels = pieces.Pixels(piece);
        MeasurePiece(x.tensor.data<T>() + pixels.begin * x.channels, pixels.size(), x.channels,
                     scratch.data(chunk.thread), parts.data() + piece * x.channels);
      }
    });
  });
  for (int64_t piece = 0; piece < pieces.count; ++piece) {
    Spread* whole = spreads + piece / pieces.each_image * x.channels;
    for (int64_t i = 0; i < x.channels; ++i) whole[i].Merge(parts.data()[piece * x.channels + i]);
  }
}

void NormalizeChannels(const Context& context, const Images& x, int64_t count,
                       FunctionRef<Normalizer(int64_t)> normalizer, Tensor y) {
  if (y.size() == 0) return;
  const Pieces pieces(x, 1);
  Dispatch<float, double>(y.type(), [&]<class T> {
    const Scratch<T> table(context, count, 3);
    for (int64_t number = 0; number < count; ++number) {
      const Normalizer each = normalizer(number);
      table.data(0)[number] = static_cast<T>(each.center);
      table.data(1)[number] = static_cast<T>(each.scale);
      table.data(2)[number] = static_cast<T>(each.shift);
    }
    const auto transform = Kernels<ChannelKernels<T>>().transform;
    context.ParallelFor(pieces.count, pieces.cycles, [&](Chunk chunk) {
      for (int64_t piece = chunk.begin; piece < chunk.end; ++piece) {
        const IndexRange pixels = pieces.Pixels(piece);
        const int64_t at = pixels.begin * x.channels, first = piece / pieces.each_image * x.channels % count;
        transform(x.tensor.data<T>() + at, y.data<T>() + at, pixels.size(), x.channels,
                  {table.data(0) + first, table.data(1) + first, table.data(2) + first});
      }
    });
  });
}

}  // namespace ortolan
