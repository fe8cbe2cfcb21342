#pragma once

// What parallel work costs, for Context::ParallelFor and for code that sizes its tasks to suit it.

#include <algorithm>
#include <cmath>

namespace ortolan {

// Handing work to another core and waiting for it costs some 2,000 cycles, so a shorter loop stays on one thread.
inline constexpr double kLeastCyclesToDivide = 16'000;
// Each further thread adds a few cache lines that pass between cores.
inline constexpr double kCyclesPerExtraThread = 600;
// Claiming a chunk is one atomic addition.
inline constexpr double kLeastCyclesPerChunk = 4'000;
// With this many, a thread that is held up delays the end by a sixteenth of its share at most.
inline constexpr double kChunksPerThread = 16;

// How many threads, of at most `most`, finish a loop soonest. With n, it takes cycles / n + n * kCyclesPerExtraThread.
inline int ThreadsWorth(double cycles, int most) {
  if (cycles < kLeastCyclesToDivide) return 1;
  return static_cast<int>(std::min<double>(most, std::sqrt(cycles / kCyclesPerExtraThread)));
}

}  // namespace ortolan
