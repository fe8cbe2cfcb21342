#include "kernels/pool/plane_pool_kernels.h"

#include "kernels/simd/lanes.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

template <bool kMax>
constexpr float kIdentity = kMax ? -__builtin_inff() : 0;

template <bool kMax>
Vec Combine(Vec total, Vec x) {
  if constexpr (kMax) return x == x ? Max(total, x) : x;  // NOLINT(misc-redundant-expression): NaN wins.
  return total + x;
}

template <bool kMax>
[[gnu::always_inline]] inline void CombineRows(const float* x, int64_t rows, int64_t width, float* line) {
  for (int64_t at = 0; at < width; at += kLanes) {
    const int lanes = static_cast<int>(Min<int64_t>(kLanes, width - at));
    Vec total = Splat(kIdentity<kMax>);
    if (lanes == kLanes) {
      for (int64_t row = 0; row < rows; ++row) total = Combine<kMax>(total, Load(x + row * width + at));
      Store(line + at, total);
    } else {
      for (int64_t row = 0; row < rows; ++row) total = Combine<kMax>(total, LoadFirst(x + row * width + at, lanes));
      StoreFirst(line + at, total, lanes);
    }
  }
}

// The windows of a vector of outputs.
template <bool kMax>
[[gnu::always_inline]] inline Vec CombineTaps(const float* line, int64_t taps, int64_t stride) {
  const auto tap = [&](int64_t at) {
    const Vec near = Load(line + at);
    return stride == 1 ? near : Shuffle<[](int lane) { return 2 * lane; }>(near, Load(line + at + kLanes));
  };
  Vec total = tap(0);
  for (int64_t at = 1; at < taps; ++at) total = Combine<kMax>(total, tap(at));
  return total;
}

// How many taps of windows that start there lie within the bounds.
Vec TapsWithin(Vec starts, int64_t kernel, PlanePool::Bounds bounds) {
  const Vec ends = Min(starts + static_cast<float>(kernel), Splat(static_cast<float>(bounds.end)));
  return Max(ends - Max(starts, Splat(static_cast<float>(bounds.begin))), Vec{});
}

// Each pass handles a strip of lines before the other starts, since a load that straddles two recent stores would wait
// for them.
template <bool kMax>
void PoolLines(const PlanePool& pool, int64_t first_line, int64_t lines) {
  constexpr int64_t kFloats = PlanePool::kLongestLine + 96, kMostLines = 16;
  const WindowAxis rows = pool.rows, columns = pool.columns;
  const int64_t padded = Max(columns.pad_before + columns.input, columns.output * columns.stride + columns.kernel);
  const int64_t pitch = (padded / kLanes + 3) * kLanes, strip = Min(Min(kFloats / pitch, kMostLines), lines);
  alignas(Vec) float buffer[kFloats];
  for (int64_t at = 0; at < strip * pitch; at += kLanes) Store(buffer + at, Splat(kIdentity<kMax>));

  const float* image = pool.x + first_line / rows.output * rows.input * columns.input;
  int64_t row = first_line % rows.output;
  for (int64_t done = 0; done < lines; done += strip) {
    const int64_t count = Min(strip, lines - done);
    float counted[kMostLines];
    for (int64_t line = 0; line < count; ++line) {
      const int64_t start = row * rows.stride - rows.pad_before, end = start + rows.kernel;
      const int64_t top = Min(Max<int64_t>(start, 0), rows.input);
      CombineRows<kMax>(image + top * columns.input, Min(end, rows.input) - top, columns.input,
                        buffer + line * pitch + columns.pad_before);
      counted[line] =
          static_cast<float>(Max<int64_t>(Min(end, pool.counted_rows.end) - Max(start, pool.counted_rows.begin), 0));
      if (++row < rows.output) continue;
      row = 0;
      image += rows.input * columns.input;
    }
    for (int64_t at = 0; at < columns.output; at += kLanes) {
      const int lanes = static_cast<int>(Min<int64_t>(kLanes, columns.output - at));
      const Vec outputs = __builtin_convertvector(LaneNumbers(), Vec) + static_cast<float>(at);
      const Vec taps = TapsWithin(outputs * static_cast<float>(columns.stride) - static_cast<float>(columns.pad_before),
                                  columns.kernel, pool.counted_columns);
      float* y = pool.y + (first_line + done) * columns.output + at;
      for (int64_t line = 0; line < count; ++line) {
        Vec total = CombineTaps<kMax>(buffer + line * pitch + at * columns.stride, columns.kernel, columns.stride);
        if (!kMax && pool.averages) total /= taps * counted[line];
        lanes == kLanes ? Store(y + line * columns.output, total) : StoreFirst(y + line * columns.output, total, lanes);
      }
    }
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const PlanePoolKernels& CompiledFor<PlanePoolKernels, ORTOLAN_ISA::kIsa>() {
  static constexpr PlanePoolKernels kFamily = {ORTOLAN_ISA::PoolLines<false>, ORTOLAN_ISA::PoolLines<true>};
  return kFamily;
}

}  // namespace ortolan
