#include "kernels/training/gradient_kernels.h"

#include "kernels/simd/math.h"
#include "kernels/simd/runs.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

void AddColumns(const ColumnSums& given) {
  // Summing a few rows at a time keeps the rounding error small, and the rows stay in the level 1 cache for the next
  // columns.
  constexpr int64_t kRows = 16;
  const ColumnSums problem = given;
  for (int64_t first = 0; first < problem.rows; first += kRows) {
    const int64_t end = Min(problem.rows, first + kRows);
    ForEachPiece(problem.columns, [&](auto piece) {
      const Vec center = problem.center != nullptr ? piece.Read(problem.center) : Vec{};
      Vec sum = {}, product = {};
      for (int64_t row = first; row < end; ++row) {
        const Vec a = piece.Read(problem.a + row * problem.a_stride);
        sum += a;
        product = MultiplyAdd(a, piece.Read(problem.b + row * problem.b_stride) - center, product);
      }
      if (problem.sums != nullptr) piece.Write(problem.sums, piece.Read(problem.sums) + sum);
      piece.Write(problem.products, piece.Read(problem.products) + product);
    });
  }
}

void RowNorm(const RowNormGradient& given) {
  const RowNormGradient problem = given;
  const auto columns = static_cast<float>(problem.columns);
  for (int64_t row = 0; row < problem.rows; ++row) {
    const float *dy = problem.dy + row * problem.columns, *x = problem.x + row * problem.columns;
    const float mean = problem.mean != nullptr ? problem.mean[row] : 0, factor = problem.inverse_deviation[row];
    Vec sum = {}, product = {};
    ForEachPiece(problem.columns, [&](auto piece) {
      const Vec gradient = piece.Read(dy), normal = piece.Pad((piece.Read(x) - mean) * factor, 0);
      const Vec scaled = gradient * piece.Read(problem.scale);
      sum += scaled;
      product = MultiplyAdd(scaled, normal, product);
      piece.Write(problem.scale_sums, MultiplyAdd(gradient, normal, piece.Read(problem.scale_sums)));
      piece.Write(problem.bias_sums, piece.Read(problem.bias_sums) + gradient);
    });
    const float shift = problem.mean != nullptr ? SumOfLanes(sum) / columns : 0;
    const Vec slope = Splat(-SumOfLanes(product) / columns * factor);
    ForEachPiece(problem.columns, [&](auto piece) {
      const Vec scaled = piece.Read(dy) * piece.Read(problem.scale) - shift;
      piece.Write(problem.dx + row * problem.columns, MultiplyAdd(piece.Read(x) - mean, slope, scaled) * factor);
    });
  }
}

void Softmax(const float* dy, const float* y, float* dx, int64_t count) {
  const auto mean = static_cast<float>(SumPieces(count, [=](auto piece) { return piece.Read(dy) * piece.Read(y); }));
  ForEachPiece(count, [=](auto piece) { piece.Write(dx, (piece.Read(dy) - mean) * piece.Read(y)); });
}

void LogSoftmax(const float* dy, const float* y, float* dx, int64_t count) {
  const auto sum = static_cast<float>(SumPieces(count, [=](auto piece) { return piece.Read(dy); }));
  ForEachPiece(count, [=](auto piece) { piece.Write(dx, piece.Read(dy) - Exp(piece.Read(y)) * sum); });
}

void WeighScores(float* scores, int64_t count) {
  const auto score = [=](auto piece) { return piece.Read(scores); };
  const float most = MaxOfLanes(FoldPieces(0, count, kLowest, score, [](Vec a, Vec b) { return Max(a, b); }));
  Vec sums = {};
  ForEachPiece(count, [&](auto piece) {
    const Vec weight = piece.Pad(FlushedExp2((score(piece) - most) * kLog2E), 0);
    sums += weight;
    piece.Write(scores, weight);
  });
  const float sum = SumOfLanes(sums), factor = sum == 0 ? 0 : 1 / sum;
  ForEachPiece(count, [=](auto piece) { piece.Write(scores, score(piece) * factor); });
}

void MaxWindow(const WindowGradient& given, const float* x) {
  const WindowGradient window = given;
  const auto taps = static_cast<int32_t>(window.taps);
  ForEachPiece(window.channels, [&](auto piece) {
    Vec most = piece.Read(x + window.offsets[0]);
    IntVec winner = {};
    for (int32_t tap = 1; tap < taps; ++tap) {
      const Vec value = piece.Read(x + window.offsets[tap]);
      const IntVec wins = (value > most) | (value != value);  // NOLINT(misc-redundant-expression)
      most = wins ? value : most;
      winner = wins ? IntVec{} + tap : winner;
    }
    const Vec dy = piece.Read(window.dy);
    for (int32_t tap = 0; tap < taps; ++tap) {
      float* dx = window.dx + window.offsets[tap];
      piece.Write(dx, piece.Read(dx) + (winner == tap ? dy : Vec{}));
    }
  });
}

void AverageWindow(const WindowGradient& given, float divisor) {
  const WindowGradient window = given;
  ForEachPiece(window.channels, [&](auto piece) {
    const Vec share = piece.Read(window.dy) / divisor;
    for (int64_t tap = 0; tap < window.taps; ++tap) {
      float* dx = window.dx + window.offsets[tap];
      piece.Write(dx, piece.Read(dx) + share);
    }
  });
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const GradientKernels& CompiledFor<GradientKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr GradientKernels kFamily = {AddColumns,  RowNorm,   Softmax,      LogSoftmax,
                                              WeighScores, MaxWindow, AverageWindow};
  return kFamily;
}

}  // namespace ortolan
