#pragma once

// What parallel work costs, for Context::ParallelFor and for code that sizes its tasks to suit it.

namespace ortolan {

// Handing work to another core and waiting for it costs some 2,000 cycles.
inline constexpr double kLeastCyclesPerThread = 8'000;
// Claiming a chunk is one atomic addition.
inline constexpr double kLeastCyclesPerChunk = 4'000;
// With this many, a thread that is held up delays the end by a sixteenth of its share at most.
inline constexpr double kChunksPerThread = 16;

}  // namespace ortolan
