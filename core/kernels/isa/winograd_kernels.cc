#include "kernels/winograd_kernels.h"

#include "kernels/simd/lanes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

[[gnu::always_inline]] inline Vec AddTimes(Vec sum, float factor, Vec x) { return MultiplyAdd(Splat(factor), x, sum); }

// A scheme has the three transforms along one axis. This one evaluates at 0, 1, -1 and infinity.
struct ByTwo {
  static constexpr int kTile = 2, kPatch = 4;

  static void Patch(const Vec (&x)[kPatch], Vec (&points)[kPatch]) {
    points[0] = x[0] - x[2];
    points[1] = x[2] + x[1];
    points[2] = x[2] - x[1];
    points[3] = x[3] - x[1];
  }

  static void Filter(const Vec (&taps)[3], Vec (&points)[kPatch]) {
    points[0] = taps[0];
    points[1] = (taps[0] + taps[2] + taps[1]) * 0.5F;
    points[2] = (taps[0] + taps[2] - taps[1]) * 0.5F;
    points[3] = taps[2];
  }

  static void Outputs(const Vec (&points)[kPatch], Vec (&y)[kTile]) {
    y[0] = points[1] + points[2] + points[0];
    y[1] = points[1] - points[2] + points[3];
  }
};

// Evaluates at 0, a, -a, b, -b and infinity. These two round several times less than the customary 1 and 2.
struct ByFour {
  static constexpr int kTile = 4, kPatch = 6;
  static constexpr float kA = 0.625F, kB = 1.5F, kA2 = kA * kA, kB2 = kB * kB;
  // The product of each point's distances from the others.
  static constexpr float kNorm0 = kA2 * kB2, kNormA = 2 * kA2 * (kA2 - kB2), kNormB = 2 * kB2 * (kB2 - kA2);

  [[gnu::always_inline]] static void Patch(const Vec (&x)[kPatch], Vec (&points)[kPatch]) {
    const Vec even_a = AddTimes(x[4], -kB2, x[2]), odd_a = AddTimes(x[3], -kB2, x[1]);
    const Vec even_b = AddTimes(x[4], -kA2, x[2]), odd_b = AddTimes(x[3], -kA2, x[1]);
    points[0] = AddTimes(AddTimes(x[4], -(kA2 + kB2), x[2]), kNorm0, x[0]);
    points[1] = AddTimes(even_a, kA, odd_a);
    points[2] = AddTimes(even_a, -kA, odd_a);
    points[3] = AddTimes(even_b, kB, odd_b);
    points[4] = AddTimes(even_b, -kB, odd_b);
    points[5] = AddTimes(AddTimes(x[5], -(kA2 + kB2), x[3]), kNorm0, x[1]);
  }

  [[gnu::always_inline]] static void Filter(const Vec (&taps)[3], Vec (&points)[kPatch]) {
    const Vec even_a = AddTimes(taps[0], kA2, taps[2]), even_b = AddTimes(taps[0], kB2, taps[2]);
    points[0] = taps[0] * (1 / kNorm0);
    points[1] = AddTimes(even_a, kA, taps[1]) * (1 / kNormA);
    points[2] = AddTimes(even_a, -kA, taps[1]) * (1 / kNormA);
    points[3] = AddTimes(even_b, kB, taps[1]) * (1 / kNormB);
    points[4] = AddTimes(even_b, -kB, taps[1]) * (1 / kNormB);
    points[5] = taps[2];
  }

  [[gnu::always_inline]] static void Outputs(const Vec (&points)[kPatch], Vec (&y)[kTile]) {
    const Vec even_a = points[1] + points[2], odd_a = points[1] - points[2];
    const Vec even_b = points[3] + points[4], odd_b = points[3] - points[4];
    y[0] = points[0] + even_a + even_b;
    y[1] = AddTimes(odd_a * kA, kB, odd_b);
    y[2] = AddTimes(even_a * kA2, kB2, even_b);
    y[3] = AddTimes(AddTimes(points[5], kA2 * kA, odd_a), kB2 * kB, odd_b);
  }

  [[gnu::always_inline]] static void OutputsTransposed(const Vec (&y)[kTile], Vec (&points)[kPatch]) {
    const Vec even_a = AddTimes(y[0], kA2, y[2]), odd_a = AddTimes(y[1], kA2, y[3]);
    const Vec even_b = AddTimes(y[0], kB2, y[2]), odd_b = AddTimes(y[1], kB2, y[3]);
    points[0] = y[0];
    points[1] = AddTimes(even_a, kA, odd_a);
    points[2] = AddTimes(even_a, -kA, odd_a);
    points[3] = AddTimes(even_b, kB, odd_b);
    points[4] = AddTimes(even_b, -kB, odd_b);
    points[5] = y[3];
  }

  [[gnu::always_inline]] static void FilterTransposed(const Vec (&points)[kPatch], Vec (&taps)[3]) {
    const Vec even_a = (points[1] + points[2]) * (1 / kNormA), even_b = (points[3] + points[4]) * (1 / kNormB);
    taps[0] = AddTimes(even_a + even_b, 1 / kNorm0, points[0]);
    taps[1] = AddTimes((points[1] - points[2]) * (kA / kNormA), kB / kNormB, points[3] - points[4]);
    taps[2] = AddTimes(AddTimes(points[5], kA2, even_a), kB2, even_b);
  }
};

// Applies a transform along both axes of a square: read(row, column) gives it, and write(row, vectors) takes it.
template <int kFrom, int kTo, void (*kTransform)(const Vec (&)[kFrom], Vec (&)[kTo]), class Read, class Write>
[[gnu::always_inline]] inline void AlongBothAxes(Read read, Write write) {
  Vec columns[kFrom][kTo], from[kFrom], to[kTo];
  ORTOLAN_UNROLL for (int column = 0; column < kFrom; ++column) {
    ORTOLAN_UNROLL for (int row = 0; row < kFrom; ++row) from[row] = read(row, column);
    kTransform(from, columns[column]);
  }
  ORTOLAN_UNROLL for (int row = 0; row < kTo; ++row) {
    ORTOLAN_UNROLL for (int column = 0; column < kFrom; ++column) from[column] = columns[column][row];
    kTransform(from, to);
    write(row, to);
  }
}

// Turns to NaN, and stays so, on meeting anything that is not finite.
class FiniteWatch {
 public:
  void Watch(Vec x) { zero_ = MultiplyAdd(x, Vec{}, zero_); }
  void Watch(FiniteWatch other) { zero_ += other.zero_; }
  bool AllFinite() const { return SumOfLanes(zero_) == 0; }

 private:
  Vec zero_ = {};
};

template <class Scheme, int kSide = Scheme::kPatch, auto kTransform = Scheme::Patch>
void TransformPatch(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  constexpr int kPatch = Scheme::kPatch;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    float* to = points + channel;
    AlongBothAxes<kSide, kPatch, kTransform>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(pixels[row * kSide + column] + channel); },
        [&](int /*row*/, const Vec(&values)[kPatch]) __attribute__((always_inline)) {
          ORTOLAN_UNROLL for (const Vec value : values) {
            Store(to, value);
            to += point_stride;
          }
        });
  }
}

template <class Scheme>
bool TransformFilter(const float* taps, int64_t tap_stride, int64_t channels, float* points, int64_t point_stride) {
  FiniteWatch watch;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    float* to = points + channel;
    AlongBothAxes<3, Scheme::kPatch, Scheme::Filter>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(taps + (row * 3 + column) * tap_stride + channel); },
        [&](int /*row*/, const Vec(&values)[Scheme::kPatch]) __attribute__((always_inline)) {
          ORTOLAN_UNROLL for (const Vec value : values) {
            watch.Watch(value);
            Store(to, value);
            to += point_stride;
          }
        });
  }
  return watch.AllFinite();
}

template <class Scheme>
bool TransformOutputs(const float* points, int64_t point_stride, int64_t channels,
                      const WinogradTransforms::Tile& place) {
  constexpr int kPatch = Scheme::kPatch, kTile = Scheme::kTile;
  const WinogradTransforms::Tile tile = place;
  FiniteWatch watch;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    AlongBothAxes<kPatch, kTile, Scheme::Outputs>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(points + (row * kPatch + column) * point_stride + channel); },
        [&](int row, const Vec(&values)[kTile]) __attribute__((always_inline)) {
          if (row >= tile.rows) return;
          FiniteWatch row_watch;  // Short chains, which overlap.
          ORTOLAN_UNROLL for (int column = 0; column < kTile; ++column) {
            if (column >= tile.columns) continue;
            row_watch.Watch(values[column]);
            Vec sum[1][1] = {{values[column]}};
            const int64_t offset = row * tile.row_stride + column * tile.column_stride + channel;
            StoreTile<false>(sum, tile.finish, tile.y, {offset, channel});
          }
          watch.Watch(row_watch);
        });
  }
  return watch.AllFinite();
}

bool TransformFilterBack(const float* points, int64_t point_stride, int64_t channels, float* taps) {
  constexpr int kPatch = ByFour::kPatch;
  FiniteWatch watch;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    AlongBothAxes<kPatch, 3, ByFour::FilterTransposed>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(points + (row * kPatch + column) * point_stride + channel); },
        [&](int row, const Vec(&values)[3]) __attribute__((always_inline)) {
          ORTOLAN_UNROLL for (int column = 0; column < 3; ++column) {
            watch.Watch(values[column]);
            Store(taps + (row * 3 + column) * channels + channel, values[column]);
          }
        });
  }
  return watch.AllFinite();
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const WinogradKernels& CompiledFor<WinogradKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  constexpr float kOdd = ByFour::kNormA / (2 * ByFour::kA);
  static constexpr WinogradKernels kFamily = {
      {2, {{1}, {0, 1, -1}, {0, 0, 0, 1}}, TransformPatch<ByTwo>, TransformFilter<ByTwo>, TransformOutputs<ByTwo>},
      {4,
       {{ByFour::kNorm0}, {0, kOdd, -kOdd}, {0, 0, 0, 0, 0, 1}},
       TransformPatch<ByFour>,
       TransformFilter<ByFour>,
       TransformOutputs<ByFour>},
      TransformPatch<ByFour, ByFour::kTile, ByFour::OutputsTransposed>,
      TransformFilterBack};
  return kFamily;
}

}  // namespace ortolan
