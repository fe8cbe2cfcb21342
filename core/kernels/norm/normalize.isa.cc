#include "kernels/norm/normalize.h"

#include "kernels/norm/normalize_kernels.h"
#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// Short rows are taken several at a time, pass by pass, so that one's reductions overlap the next one's.
constexpr int64_t kMostRowsAtOnce = 8;

int64_t RowsAtOnce(int64_t length) { return length <= 512 ? kMostRowsAtOnce : length <= 2048 ? 2 : 1; }

// The maximum may miss a NaN. The NaN still reaches the sum, and through that every result.
[[gnu::always_inline]] inline float RowMaximum(const float* x, int64_t length) {
  return MaxOfLanes(FoldPieces(
      0, length, kLowest, [=](auto piece) { return piece.Read(x); }, [](Vec a, Vec b) { return Max(a, b); }));
}

// exp(distance) for values below the maximum. Maxima are counted separately, since their terms of 1 would absorb small
// terms.
[[gnu::always_inline]] inline Vec PowerOfLesser(Vec distance, Vec& maxima) {
  maxima = distance == 0 ? maxima + 1 : maxima;
  return distance == 0 ? Vec{} : Exp(distance);
}

// Where every value is minus infinity there is no maximum, and the excess is -1.
Vec LogOfSum(Vec excess) { return ((excess >= 0) & (excess <= 1)) ? LogOfOnePlus(excess) : Log(1 + excess); }

float RowSum(const float* x, float* y, int64_t length, float maximum, bool logarithm) {
  if (logarithm) {
    Vec maxima{};
    const double lesser =
        SumPieces(length, [&](auto piece) { return PowerOfLesser(piece.Pad(piece.Read(x) - maximum, -1), maxima); });
    return static_cast<float>(lesser + (SumOfLanes(maxima) - 1));
  }
  return static_cast<float>(SumPieces(length, [=](auto piece) {
    const Vec power = Exp(piece.Read(x) - maximum);
    piece.Write(y, power);
    return power;
  }));
}

[[gnu::always_inline]] inline void FinishRow(const float* x, float* y, int64_t length, float maximum, float sum,
                                             bool logarithm) {
  if (logarithm) {
    const Vec log_of_sum = LogOfSum(Splat(sum));
    ForEachPiece(length, [=](auto piece) { piece.Write(y, piece.Read(x) - maximum - log_of_sum); });
  } else {
    const float factor = 1 / sum;
    ForEachPiece(length, [=](auto piece) { piece.Write(y, piece.Read(y) * factor); });
  }
}

void MeasureSoftmax(const SoftmaxStrip& strip, SoftmaxTotals& totals) {
  if (strip.inner == 1) {
    totals.maxima[0] = RowMaximum(strip.x, strip.length);
    totals.sums[0] = RowSum(strip.x, strip.y, strip.length, totals.maxima[0], strip.logarithm);
    return;
  }
  ForEachPiece(strip.columns, [strip, &totals](auto piece) {
    const int64_t end = strip.length * strip.inner;
    Vec maximum = Splat(kLowest), sum{};
    for (int64_t at = 0; at < end; at += strip.inner) maximum = Max(maximum, piece.Read(strip.x + at));
    if (strip.logarithm) {
      Vec maxima{};
      for (int64_t at = 0; at < end; at += strip.inner)
        sum += PowerOfLesser(piece.Read(strip.x + at) - maximum, maxima);
      sum += maxima - 1;
    } else {
      for (int64_t at = 0; at < end; at += strip.inner) {
        const Vec power = Exp(piece.Read(strip.x + at) - maximum);
        piece.Write(strip.y + at, power);
        sum += power;
      }
    }
    piece.Write(totals.maxima, maximum);
    piece.Write(totals.sums, sum);
  });
}

void FinishSoftmax(const SoftmaxStrip& strip, const SoftmaxTotals& totals) {
  if (strip.inner == 1) {
    return FinishRow(strip.x, strip.y, strip.length, totals.maxima[0], totals.sums[0], strip.logarithm);
  }
  ForEachPiece(strip.columns, [strip, &totals](auto piece) {
    const Vec maximum = piece.Read(totals.maxima), sum = piece.Read(totals.sums);
    const Vec term = strip.logarithm ? LogOfSum(sum) : 1 / sum;
    for (int64_t at = 0; at < strip.length * strip.inner; at += strip.inner) {
      float* y = strip.y + at;
      piece.Write(y, strip.logarithm ? piece.Read(strip.x + at) - maximum - term : piece.Read(y) * term);
    }
  });
}

void SoftmaxOfRows(const float* x, float* y, int64_t rows, int64_t length, bool logarithm) {
  float maxima[kMostRowsAtOnce], sums[kMostRowsAtOnce];
  for (int64_t i = 0; i < rows; ++i) maxima[i] = RowMaximum(x + i * length, length);
  for (int64_t i = 0; i < rows; ++i) sums[i] = RowSum(x + i * length, y + i * length, length, maxima[i], logarithm);
  for (int64_t i = 0; i < rows; ++i) FinishRow(x + i * length, y + i * length, length, maxima[i], sums[i], logarithm);
}

// Softmax of up to kLanes rows of at most kLanes values. They are transposed, so that every lane works on a row of its
// own.
void SoftmaxOfShortRows(const float* x, float* y, int64_t rows, int length, bool logarithm) {
  Vec square[kLanes];
#pragma GCC unroll 16
  for (int i = 0; i < kLanes; ++i) square[i] = LoadFirst(x + Min<int64_t>(i, rows - 1) * length, length);
  Transpose(square);
  auto* values = reinterpret_cast<float*>(square);
  const SoftmaxStrip strip = {values, values, length, kLanes, kLanes, logarithm};
  SoftmaxTotals totals;
  MeasureSoftmax(strip, totals);
  FinishSoftmax(strip, totals);
  Transpose(square);
  for (int64_t i = 0; i < rows; ++i) StoreFirst(y + i * length, square[i], length);
}

void SoftmaxOfStrips(const SoftmaxStrip& first, int64_t count) {
  const bool short_rows = first.inner == 1 && first.length <= kLanes;
  const int64_t step = short_rows ? kLanes : first.inner == 1 ? RowsAtOnce(first.length) : 1;
  SoftmaxStrip strip = first;
  for (int64_t i = 0; i < count; i += step) {
    strip.x = first.x + i * strip.length * strip.inner;
    strip.y = first.y + i * strip.length * strip.inner;
    if (short_rows) {
      SoftmaxOfShortRows(strip.x, strip.y, Min(step, count - i), static_cast<int>(strip.length), strip.logarithm);
    } else if (strip.inner == 1) {
      SoftmaxOfRows(strip.x, strip.y, Min(step, count - i), strip.length, strip.logarithm);
    } else {
      SoftmaxTotals totals;
      MeasureSoftmax(strip, totals);
      FinishSoftmax(strip, totals);
    }
  }
}

[[gnu::always_inline]] inline float RoughMean(const float* x, int64_t count, bool centered) {
  if (!centered) return 0;
  return static_cast<float>(SumPieces(count, [=](auto piece) { return piece.Read(x); }) / static_cast<double>(count));
}

[[gnu::always_inline]] inline Moments MomentsAround(float rough_mean, const float* x, int64_t count) {
  const auto average = [=](auto term) { return SumPieces(count, term) / static_cast<double>(count); };
  const auto deviation = [=](auto piece) { return piece.Read(x) - rough_mean; };
  const double variance = average([=](auto piece) { return deviation(piece) * deviation(piece); });
  if (const bool mean_dominates = double{rough_mean} * rough_mean > variance; !mean_dominates) [[likely]] {
    return {rough_mean, variance};
  }
  // The rounding error of a large mean is not small beside the deviations, so another pass measures it.
  const double error = average(deviation);
  return {rough_mean + error, Max(variance - error * error, 0.0)};
}

Moments MeasureRow(const float* x, int64_t count, bool centered) {
  return MomentsAround(RoughMean(x, count, centered), x, count);
}

// (x - mean) inverse + remainder, then scaled and shifted. The remainder makes up for the rounding of the mean.
[[gnu::always_inline]] inline void WriteNormalized(const RowNormProblem& problem, int64_t row, int64_t first_column,
                                                   int64_t count, float mean, float inverse, float remainder) {
  if (first_column == 0 && problem.mean != nullptr) problem.mean[row] = mean;
  if (first_column == 0 && problem.inverse_deviation != nullptr) problem.inverse_deviation[row] = inverse;

  const float* x = problem.x + row * problem.columns + first_column;
  float* y = problem.y + row * problem.columns + first_column;
  const float *scale = problem.scale, *bias = problem.bias;
  ForEachPiece(count, [=](auto piece) {
    Vec value = MultiplyAdd(piece.Read(x) - mean, Splat(inverse), Splat(remainder));
    if (scale != nullptr) value *= piece.Read(scale + first_column);
    if (bias != nullptr) value += piece.Read(bias + first_column);
    piece.Write(y, value);
  });
}

void FinishNorm(const RowNormProblem& problem, int64_t row, int64_t first_column, int64_t count, Moments moments) {
  const auto mean = static_cast<float>(moments.mean);
  const auto inverse = static_cast<float>(1 / __builtin_sqrt(moments.variance + problem.epsilon));
  WriteNormalized(problem, row, first_column, count, mean, inverse,
                  static_cast<float>((mean - moments.mean) * inverse));
}

// For up to kLanes short rows, whose statistics would otherwise cost more than their elements. Each row's are computed
// in a lane of their own.
void NormalizeShortRows(const RowNormProblem& problem, int64_t first_row, int64_t rows) {
  const int64_t columns = problem.columns;
  const float* x = problem.x + first_row * columns;
  const auto count = static_cast<float>(columns);
  Vec sums[kLanes], squares[kLanes], rough_means{};
  for (int64_t i = rows; i < kLanes; ++i) sums[i] = squares[i] = Vec{};
  if (problem.centered) {
    for (int64_t i = 0; i < rows; ++i) {
      Vec sum{};
      ForEachPiece(columns, [&](auto piece) { sum += piece.Read(x + i * columns); });
      sums[i] = sum;
    }
    rough_means = SumsOfRows(sums) / count;
  }
  for (int64_t i = 0; i < rows; ++i) {
    Vec sum{}, square{};
    ForEachPiece(columns, [&, mean = rough_means[i]](auto piece) {
      const Vec deviation = piece.Pad(piece.Read(x + i * columns) - mean, 0);
      sum += deviation;
      square = MultiplyAdd(deviation, deviation, square);
    });
    sums[i] = sum;
    squares[i] = square;
  }
  // The rounding error of a large mean is not small beside the deviations. Where their squares overflow, it is dropped.
  const Vec mean_squares = SumsOfRows(squares) / count;
  const Vec errors = problem.centered ? (mean_squares < kInfinity ? SumsOfRows(sums) / count : Vec{}) : Vec{};
  const Vec inverses = 1 / Sqrt(Max(mean_squares - errors * errors, Vec{}) + problem.epsilon);
  const Vec means = rough_means + errors, remainders = ((means - rough_means) - errors) * inverses;
  for (int64_t i = 0; i < rows; ++i) {
    WriteNormalized(problem, first_row + i, 0, columns, means[i], inverses[i], remainders[i]);
  }
}

void Normalize(const RowNormProblem& problem, int64_t first_row, int64_t end_row) {
  if (constexpr int64_t kShortRow = 16 * kLanes; problem.columns <= kShortRow) {
    for (int64_t row = first_row; row < end_row; row += kLanes) {
      NormalizeShortRows(problem, row, Min<int64_t>(kLanes, end_row - row));
    }
    return;
  }
  const int64_t columns = problem.columns, step = RowsAtOnce(columns);
  for (int64_t row = first_row; row < end_row; row += step) {
    const int64_t rows = Min(step, end_row - row);
    const float* x = problem.x + row * columns;
    float means[kMostRowsAtOnce];
    Moments moments[kMostRowsAtOnce];
    for (int64_t i = 0; i < rows; ++i) means[i] = RoughMean(x + i * columns, columns, problem.centered);
    for (int64_t i = 0; i < rows; ++i) moments[i] = MomentsAround(means[i], x + i * columns, columns);
    for (int64_t i = 0; i < rows; ++i) FinishNorm(problem, row + i, 0, columns, moments[i]);
  }
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const NormalizeKernels& CompiledFor<NormalizeKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr NormalizeKernels kFamily = {SoftmaxOfStrips, MeasureSoftmax, FinishSoftmax,
                                               Normalize,       MeasureRow,     FinishNorm};
  return kFamily;
}

}  // namespace ortolan
