#include "kernels/conv/winograd_kernels.h"

#include "kernels/simd/lanes.h"
#include "kernels/simd/math.h"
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

// Writes whole vectors of magnitudes, which end in zeros.
template <int kPixels>
[[gnu::always_inline]] inline void MeasurePixels(const float* const* pixels, const float* gains, int64_t channels,
                                                 float* magnitudes) {
  ORTOLAN_UNROLL for (int first = 0; first < kPixels; first += kLanes) {
    Vec sums[kLanes] = {};
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      const Vec gain = Load(gains + channel);
      ORTOLAN_UNROLL for (int i = 0; i < kLanes; ++i) {
        if (first + i < kPixels) sums[i] = MultiplyAdd(Abs(Load(pixels[first + i] + channel)), gain, sums[i]);
      }
    }
    Store(magnitudes + first, SumsOfRows(sums));
  }
}

// The direct method's error is relative to the sum of a window's nine magnitudes, and the transforms' to the largest of
// the patch. So an output is left to the transforms only where that largest is within a constant factor of that sum.
template <class Scheme>
WinogradTransforms::Exceptions Screen(const float* const* pixels, const float* gains, int64_t channels, int64_t rows,
                                      int64_t columns) {
  constexpr int kPatch = Scheme::kPatch, kTile = Scheme::kTile, kPixels = kPatch * kPatch;
  constexpr float kLargestRatio = 1;
  float magnitudes[kPixels + kLanes];
  MeasurePixels<kPixels>(pixels, gains, channels, magnitudes);
  Vec most{}, total{};
  ORTOLAN_UNROLL for (int first = 0; first < kPixels; first += kLanes) {
    most = Max(most, Load(magnitudes + first));
    total += Load(magnitudes + first);
  }
  // No window passes a comparison with NaN.
  const float least_window = SumOfLanes(total) < kInfinity ? MaxOfLanes(most) / kLargestRatio : __builtin_nanf("");
  if (least_window == 0) return {};

  float triples[kPatch][kTile];
  ORTOLAN_UNROLL for (int row = 0; row < kPatch; ++row) {
    const float* line = magnitudes + row * kPatch;
    ORTOLAN_UNROLL for (int i = 0; i < kTile; ++i) triples[row][i] = line[i] + line[i + 1] + line[i + 2];
  }
  WinogradTransforms::Exceptions exceptions = {};
  ORTOLAN_UNROLL for (int row = 0; row < kTile; ++row) {
    ORTOLAN_UNROLL for (int column = 0; column < kTile; ++column) {
      const float window = triples[row][column] + triples[row + 1][column] + triples[row + 2][column];
      if (window >= least_window || row >= rows || column >= columns) [[likely]]
        continue;
      (window == 0 ? exceptions.zero : exceptions.direct) |= 1U << (row * kTile + column);
    }
  }
  return exceptions;
}

template <class Scheme>
void TransformPatch(const float* const* pixels, int64_t channels, float* points, int64_t point_stride) {
  constexpr int kPatch = Scheme::kPatch;
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    float* to = points + channel;
    AlongBothAxes<kPatch, kPatch, Scheme::Patch>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(pixels[row * kPatch + column] + channel); },
        [&](int /*row*/, const Vec(&values)[kPatch]) __attribute__((always_inline)) {
          ORTOLAN_UNROLL for (const Vec value : values) {
            Store(to, value);
            to += point_stride;
          }
        });
  }
}

template <class Scheme>
void TransformFilter(const float* taps, int64_t tap_stride, int64_t channels, float* points, int64_t point_stride) {
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    float* to = points + channel;
    AlongBothAxes<3, Scheme::kPatch, Scheme::Filter>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(taps + (row * 3 + column) * tap_stride + channel); },
        [&](int /*row*/, const Vec(&values)[Scheme::kPatch]) __attribute__((always_inline)) {
          ORTOLAN_UNROLL for (const Vec value : values) {
            Store(to, value);
            to += point_stride;
          }
        });
  }
}

template <class Scheme>
void TransformOutputs(const float* points, int64_t point_stride, int64_t channels,
                      const WinogradTransforms::Tile& place) {
  constexpr int kPatch = Scheme::kPatch, kTile = Scheme::kTile;
  const WinogradTransforms::Tile tile = place;
  const auto store = [&](Vec value, int row, int column, int64_t channel) __attribute__((always_inline)) {
    Vec sum[1][1] = {{value}};
    StoreTile<false>(sum, tile.epilogue, tile.y,
                     {row * tile.row_stride + column * tile.column_stride + channel, channel});
  };
  uint32_t transformed = 0;
  for (int row = 0; row < tile.rows; ++row) transformed |= ((1U << tile.columns) - 1) << (row * kTile);
  transformed &= ~(tile.direct | tile.zero);
  for (int64_t channel = 0; channel < channels; channel += kLanes) {
    AlongBothAxes<kPatch, kTile, Scheme::Outputs>(
        [&](int row, int column)
            __attribute__((always_inline)) { return Load(points + (row * kPatch + column) * point_stride + channel); },
        [&](int row, const Vec(&values)[kTile]) __attribute__((always_inline)) {
          ORTOLAN_UNROLL for (int column = 0; column < kTile; ++column) {
            if ((transformed >> (row * kTile + column) & 1) != 0) store(values[column], row, column, channel);
          }
        });
  }
  const float* sums = tile.direct_sums;
  for (uint32_t rest = tile.direct | tile.zero; rest != 0; rest &= rest - 1) {
    const int output = __builtin_ctz(rest);
    const bool direct = (tile.direct >> output & 1) != 0;
    for (int64_t channel = 0; channel < channels; channel += kLanes) {
      store(direct ? Load(sums + channel) : Vec{}, output / kTile, output % kTile, channel);
    }
    if (direct) sums += channels;
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const WinogradKernels& CompiledFor<WinogradKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr WinogradKernels kFamily = {
      {2, Screen<ByTwo>, TransformPatch<ByTwo>, TransformFilter<ByTwo>, TransformOutputs<ByTwo>},
      {4, Screen<ByFour>, TransformPatch<ByFour>, TransformFilter<ByFour>, TransformOutputs<ByFour>}};
  return kFamily;
}

}  // namespace ortolan
