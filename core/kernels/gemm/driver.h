#pragma once

// The one driver of matrix products, and of the convolutions that are built on them. It cuts a product into blocks
// that fit the cache, shares them among threads, and prefetches weights. A MicroKernel does the arithmetic, and two
// operands hand it blocks of `a` and `b`.
//
//                                         b:  panel   0     1     2     3
//                                                  +-----+-----+-----+-----+
//                                    depth block 0 |     |     |  1  |  2  |     A task computes one block of c,
//                                                  +-----+-----+-----+-----+     here of two panels. The numbers
//                                    depth block 1 |     |     |  3  |  4  |     give the order of its calls of the
//       a: depth block  0     1                    +-----+-----+-----+-----+     micro-kernel.
//                    +-----+-----+             c:  +-----------+-----------+
//        row block 0 |     |     |                 |           |           |     Each call passes one block of a
//                    +-----+-----+                 +-----------+-----------+     panel over the task's rows, a tile
//        row block 1 | 1 2 | 3 4 |                 |           |   task    |     at a time, and meanwhile prefetches
//                    +-----+-----+                 +-----------+-----------+     the block of the next call.
//
// A task's blocks of `a` and `c`, the block of `b` in use and the next one all stay in the level-2 cache.
//
// Only the depth blocks decide the order in which a sum is added up. They depend on the depth, the kernel and the
// cache, and never on the number of rows or threads. So a row gets the same bits in any batch (docs/accuracy.md).

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/threads/context.h"
#include "kernels/gemm/panels.h"
#include "ortolan/function_ref.h"

namespace ortolan {

// The bounds of a depth block, in groups, however small or large the cache. At 256, loading and storing a tile's
// results costs 3% of its arithmetic, and beyond 1024 there is under 1% left to gain.
inline constexpr int64_t kLeastBlockDepth = 256, kMostBlockDepth = 1024;

// Such a product does little but store its results. The driver takes one tile of rows at a time, since each row is a
// stream of stores and a processor follows only a few dozen streams.
inline bool IsShallowAndWide(int64_t depth, int64_t columns) { return depth <= 16 && columns >= 8192; }

// Gives blocks of `a` in the form that the micro-kernel reads. All depths are in groups.
class LeftOperand {
 public:
  // The length of the runs that a row is made of, if it is more than one. A depth block covers whole runs, or a part
  // of one.
  virtual int64_t RunDepth(int64_t depth) const { return depth; }
  // The memory that Fetch needs for a block of this size.
  virtual int64_t ScratchBytes(int64_t rows, int64_t depth) const = 0;
  virtual LeftBlock Fetch(int64_t product, IndexRange rows, IndexRange depth, std::byte* scratch) const = 0;

 protected:
  ~LeftOperand() = default;
};

// Gives blocks of `b`. This class reads packed panels in place, with a matrix for each product.
class RightOperand {
 public:
  explicit RightOperand(const Panels& panels) : panels_(panels) {}
  virtual ~RightOperand() = default;

  // The layout also gives the product its depth and columns. The data is prefetched, if there is any.
  const Panels& panels() const { return panels_; }

  // Whether `b` is a large matrix that is read unpacked, so that each of its rows is a separate stream from memory.
  virtual bool Streams() const { return false; }
  // The memory that Fetch needs for a block of this depth.
  virtual int64_t ScratchBytes(int64_t /*depth*/) const { return 0; }
  virtual RightBlock Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* /*scratch*/) const {
    return {panels_.Rows(product, panel, depth).data, panels_.layout.Stride(panel)};
  }

 private:
  Panels panels_;
};

// Where the results of one product of a batch go, in elements after `c` and after the first bias.
struct ResultOffsets {
  int64_t c = 0, bias = 0;
};

// c = epilogue(a b), for each of the `b.panels().layout.matrices` products of a batch. Any size may be 0.
struct GemmProblem {
  const MicroKernel& kernel;
  Isa isa;
  int64_t rows;
  const LeftOperand& a;
  const RightOperand& b;

  void* c;
  int64_t c_stride;
  FunctionRef<ResultOffsets(int64_t product)> offsets;
  Epilogue epilogue;
  // The weights of the product that is likely to run next. Each thread's last call prefetches their start.
  const Panels* next = nullptr;
  // If there are any, these are the products, and `rows` is the most that one has. They must not overlap.
  std::span<const RowGroup> groups;

  const void* parameters = nullptr;  // As in BlockProduct.
  int64_t result_bytes = kFloatBytes;
  bool accumulates = false;  // As in BlockProduct.

  // For a kernel that leaves raw sums, and does not split the depth. It writes a band of them (kBandRows) to a buffer
  // in the level-1 cache, from which this stage makes the results.
  OutputStage output_stage = nullptr;
};

void Multiply(const Context& context, const GemmProblem& product);

}  // namespace ortolan
