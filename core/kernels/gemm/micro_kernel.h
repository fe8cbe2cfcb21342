#pragma once

// The interface between the matrix-product driver (driver.h) and the code that does the arithmetic.
//
// The depth, the axis that is summed over, is counted in groups. A group is the run of values that a kernel takes at
// once from a row of `a` and a column of `b`: one float, two bfloat16, four int8, or a block of low-bit codes.

#include <cstddef>
#include <cstdint>

#include "base/memory/allocator.h"
#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/matrix_view.h"

namespace ortolan {

// Upper bounds over all instruction sets, for buffers: the floats in a vector, and the columns of a panel.
inline constexpr int kMostLanes = 16, kMostPanelColumns = 64;

struct BlockProduct;
using BlockKernel = void (*)(const BlockProduct& block);

// Some rows of the left-hand side.
struct LeftBlock {
  const void* data = nullptr;
  int64_t stride = 0;  // In bytes.

  // A row may instead be made of several runs of equal length, such as the taps of a convolution's window. Each run
  // then starts at table[run * rows + row].
  const float* const* table = nullptr;
  int64_t runs = 1;
};

// A part of one panel of the right-hand side. Its rows are read in whole vectors, even past their end.
struct RightBlock {
  const void* data = nullptr;
  int64_t stride = 0;  // In groups.
  // Replaces MicroKernel::multiply for a block in another form than that reads, such as a transposed one.
  BlockKernel multiply = nullptr;
};

struct ByteRange {
  const void* data = nullptr;
  int64_t bytes = 0;
};

// One call of a micro-kernel: c = epilogue(a b), with at least one row and one column.
struct BlockProduct {
  int64_t rows, columns;
  int64_t depth;  // Of one run of `a`.
  LeftBlock a;
  RightBlock b;
  void* c;
  int64_t c_stride;          // In elements.
  Epilogue epilogue;         // For float results.
  bool accumulates = false;  // For other results: c += a b.

  // Memory that the next call reads. The kernel prefetches it into the level-2 cache at an even pace.
  ByteRange prefetch;
  // Dense [rows, columns] sums over an earlier part of the depth, which the kernel continues; or null.
  const void* partial_sums = nullptr;

  // Whatever else a weight format needs, which the driver only passes on; and the block's place in the whole.
  const void* parameters = nullptr;
  int64_t product = 0, row = 0, column = 0;
};

// The code for one weight format on one instruction set, with all that the driver and the packers must know about it.
struct MicroKernel {
  BlockKernel multiply;

  // The results that `multiply` keeps in registers. It loops over any number of rows, fastest over whole tiles, and
  // takes up to `tile_columns`, which is therefore the width of a panel.
  int tile_rows, tile_columns;
  int vector_columns;  // The columns in one vector, a power of two. A panel is a whole number of vectors wide.

  int64_t depth_group = 1;  // The values in a group.
  int depth_step = 1;       // The groups that one turn of the inner loop takes. A block's depth is a multiple of it.
  // Whether the depth may come in several blocks. If so, the kernel honours `accumulates` or the epilogue's residual,
  // and also `partial_sums` if its right-hand side may stream (RightOperand::Streams).
  bool splits_depth = true;

  // The bytes of one group in a row of `a`, and in a column of `b`.
  int64_t left_bytes = 4, right_bytes = 4;
  // Converts dense rows of floats to what `multiply` reads, `stride` bytes apart. Null if no conversion is needed.
  void (*pack_left)(const void* parameters, const MatrixView& rows, std::byte* to, int64_t stride) = nullptr;

  // Rough costs, which decide how many threads a product is worth. The defaults are those of float32: two vector
  // multiply-adds in a cycle, and two cycles to bring a vector of weights from the level-2 cache or beyond.
  double cycles_per_value = 0.5;  // For one value of `a` and one vector of columns.
  double rows_per_load = 4;       // Reading the weights takes as long as multiplying this many rows by them.
  double pack_cycles = 0;         // For one value in pack_left.

  // Called on each thread before and after it runs blocks, for state such as AMX's tile configuration; or null.
  void (*enter_thread)() = nullptr;
  void (*leave_thread)() = nullptr;
};

// Turns 32-bit sums, in rows that are `stride` apart, into the results of `block`: see GemmProblem::output_stage.
using OutputStage = void (*)(const BlockProduct& block, const uint32_t* sums, int64_t stride);

// Ahead of an output stage, a kernel is called for a band of at most this many rows at a time. The sums of 64 rows by
// 64 columns take 16 KiB, which is half of the smallest level-1 cache.
inline constexpr int kBandRows = 64;

}  // namespace ortolan
