#include "kernels/norm/normalize.h"

#include <algorithm>
#include <cmath>

#include "kernels/norm/normalize_kernels.h"

namespace ortolan {
namespace {

// Longer rows are cut into segments of this many floats, which stay in the level 1 cache between passes.
constexpr int64_t kSegment = 8192;
// The segment length for a strip of columns. Its sums are simple running sums, and must be short to be accurate.
constexpr int64_t kStripSegment = 256;

constexpr double kSoftmaxCyclesPerValue = 1, kNormCyclesPerValue = 0.4, kCyclesPerRow = 40;

// Gives threads whole rows where there are enough, and otherwise lets them share the segments of each.
void ForEachLongRow(const Context& context, int64_t rows, double cycles_per_row,
                    FunctionRef<void(const Context&, int64_t row)> body) {
  const auto run = [&](const Context& within, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      within.CheckStop();
      body(within, row);
    }
  };
  constexpr double kCyclesWorthSharing = 32'000;  // For each thread.
  const bool share = rows < 4 * context.threads() && cycles_per_row > kCyclesWorthSharing * context.threads();
  if (share || rows == 1) return run(context, 0, rows);
  context.ParallelFor(rows, cycles_per_row, [&](Chunk chunk) { run(context.Serial(), chunk.begin, chunk.end); });
}

// Merges the totals of a row's segments, and replaces each by what finish_softmax needs for that segment.
void MergeTotals(SoftmaxTotals* totals, int64_t segments, int64_t column, bool logarithm) {
  float maximum = totals[0].maxima[column];
  for (int64_t i = 1; i < segments; ++i) maximum = std::max(maximum, totals[i].maxima[column]);
  const auto weight = [&](int64_t i) { return std::exp(double{totals[i].maxima[column]} - maximum); };
  double sum = 0;
  for (int64_t i = 0; i < segments; ++i) sum += weight(i) * totals[i].sums[column];
  if (logarithm) {
    // Each segment's sum leaves out the term of its own maximum. Only that of the overall maximum must stay out.
    const SoftmaxTotals* top = std::find_if(totals, totals + segments,
                                            [&](const SoftmaxTotals& each) { return each.maxima[column] == maximum; });
    for (int64_t i = 0; i < segments; ++i) sum += totals + i == top ? 0 : weight(i);
  }
  for (int64_t i = 0; i < segments; ++i) {
    totals[i].sums[column] = static_cast<float>(logarithm ? sum : sum / weight(i));
    totals[i].maxima[column] = maximum;
  }
}

void SoftmaxInSegments(const Context& context, const NormalizeKernels& kernels, const SoftmaxStrip& strip,
                       int64_t segment_length) {
  const int64_t segments = CeilDivide(strip.length, segment_length);
  const double cycles = kSoftmaxCyclesPerValue * static_cast<double>(segment_length * strip.columns);
  const Scratch<SoftmaxTotals> totals(context, segments);
  const auto segment = [&](int64_t i) {
    SoftmaxStrip part = strip;
    part.x += i * segment_length * strip.inner;
    part.y += i * segment_length * strip.inner;
    part.length = std::min(segment_length, strip.length - i * segment_length);
    return part;
  };
  context.ParallelFor(segments, cycles, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) kernels.measure_softmax(segment(i), totals.data()[i]);
  });
  for (int64_t column = 0; column < strip.columns; ++column) {
    MergeTotals(totals.data(), segments, column, strip.logarithm);
  }
  context.ParallelFor(segments, cycles / 2, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) kernels.finish_softmax(segment(i), totals.data()[i]);
  });
}

void NormalizeInSegments(const Context& context, const NormalizeKernels& kernels, const RowNormProblem& problem,
                         int64_t row) {
  const int64_t segments = CeilDivide(problem.columns, kSegment);
  const Scratch<Moments> scratch(context, segments);
  Moments* parts = scratch.data();
  const auto length = [&](int64_t i) { return std::min(kSegment, problem.columns - i * kSegment); };
  const auto share = [&](int64_t i) { return static_cast<double>(length(i)) / static_cast<double>(problem.columns); };
  context.ParallelFor(segments, kNormCyclesPerValue * kSegment / 2, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      parts[i] = kernels.measure_row(problem.x + row * problem.columns + i * kSegment, length(i), problem.centered);
    }
  });
  Moments whole{};
  for (int64_t i = 0; i < segments; ++i) whole.mean += share(i) * parts[i].mean;
  for (int64_t i = 0; i < segments; ++i) {
    const double apart = parts[i].mean - whole.mean;
    whole.variance += share(i) * (parts[i].variance + apart * apart);
  }
  context.ParallelFor(segments, kNormCyclesPerValue * kSegment / 2, [&](Chunk chunk) {
    for (int64_t i = chunk.begin; i < chunk.end; ++i) kernels.finish_row(problem, row, i * kSegment, length(i), whole);
  });
}

}  // namespace

void Softmax(const Context& context, const SoftmaxProblem& problem, Isa isa) {
  if (problem.outer == 0 || problem.length == 0 || problem.inner == 0) return;
  const auto& kernels = Kernels<NormalizeKernels>(isa);
  const int64_t width = std::min(problem.inner, SoftmaxStrip::kMostColumns), across = CeilDivide(problem.inner, width);
  const auto strip = [&](int64_t i) -> SoftmaxStrip {
    const int64_t column = i % across * width, at = i / across * problem.length * problem.inner + column;
    return {problem.x + at,   problem.y + at, problem.length, problem.inner, std::min(width, problem.inner - column),
            problem.logarithm};
  };
  const int64_t strips = problem.outer * across, segment_length = problem.inner == 1 ? kSegment : kStripSegment;
  const int64_t values = problem.length * (problem.inner == 1 ? 1 : RoundUp(width, 16));
  const double cycles = kCyclesPerRow + kSoftmaxCyclesPerValue * static_cast<double>(values);
  if (problem.length > segment_length) {
    return ForEachLongRow(context, strips, cycles, [&](const Context& within, int64_t i) {
      SoftmaxInSegments(within, kernels, strip(i), segment_length);
    });
  }
  context.ParallelFor(strips, cycles, [&](Chunk chunk) {
    if (across == 1) return kernels.softmax(strip(chunk.begin), chunk.size());
    for (int64_t i = chunk.begin; i < chunk.end; ++i) kernels.softmax(strip(i), 1);
  });
}

void NormalizeRows(const Context& context, const RowNormProblem& problem, Isa isa) {
  const auto& kernels = Kernels<NormalizeKernels>(isa);
  const double cycles = kCyclesPerRow + kNormCyclesPerValue * static_cast<double>(problem.columns);
  if (problem.columns > kSegment) {
    return ForEachLongRow(context, problem.rows, cycles, [&](const Context& within, int64_t row) {
      NormalizeInSegments(within, kernels, problem, row);
    });
  }
  context.ParallelFor(problem.rows, cycles, [&](Chunk chunk) { kernels.normalize(problem, chunk.begin, chunk.end); });
}

}  // namespace ortolan
