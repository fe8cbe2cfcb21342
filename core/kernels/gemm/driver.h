#pragma once

#include <cstddef>
#include <cstdint>

#include "base/function_ref.h"
#include "base/threads/context.h"
#include "kernels/gemm/panels.h"

// The loops around PanelKernels that matrix products and convolutions share. They differ only in their operands.
namespace ortolan {

// The rows of a panel that may be multiplied in one go, however small or large the cache.
inline constexpr int64_t kLeastBlockDepth = 256, kMostBlockDepth = 1024;

// Such a product does little but store. It goes along a few rows at a time, since processors follow only so many.
inline bool IsShallowAndWide(int64_t depth, int64_t columns) { return depth <= 16 && columns >= 8192; }

class LeftOperand {
 public:
  // A block's depth covers either whole runs of this length or a part of one.
  virtual int64_t RunDepth() const = 0;
  virtual int64_t ScratchBytes(int64_t rows, int64_t depth) const = 0;
  virtual LeftRows Fetch(int64_t product, IndexRange rows, IndexRange depth, std::byte* scratch) const = 0;

 protected:
  ~LeftOperand() = default;
};

class RightOperand {
 public:
  virtual const PanelLayout& Layout() const = 0;
  // Whether its rows are read where they lie, each as a stream from memory. Processors follow only so many at a time.
  virtual bool Streams() const = 0;
  virtual int64_t ScratchBytes(int64_t depth) const = 0;
  virtual Panel Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const = 0;

  // The memory that such a Fetch will give, if it is worth prefetching.
  virtual Upcoming Peek(int64_t product, int64_t panel, IndexRange depth) const = 0;

 protected:
  ~RightOperand() = default;
};

// Gives each product the matrix of the same index.
class PackedOperand final : public RightOperand {
 public:
  // Each weight will be multiplied by `rows` numbers.
  PackedOperand(const Panels& panels, int64_t rows) : panels_(panels), rows_(rows) {}

  const PanelLayout& Layout() const override { return panels_.layout(); }
  bool Streams() const override { return false; }
  int64_t ScratchBytes(int64_t depth) const override;
  Panel Fetch(int64_t product, int64_t panel, IndexRange depth, std::byte* scratch) const override;

  Upcoming Peek(int64_t product, int64_t panel, IndexRange depth) const override {
    return panels_.Rows(product, panel, depth);
  }

 private:
  bool WidensFirst(int64_t panel) const;

  const Panels& panels_;
  int64_t rows_;
};

// Where a product's results go, in elements after `c` and after the first bias.
struct ResultOffsets {
  int64_t c = 0, bias = 0;
};

struct BlockedProduct {
  int64_t products, rows, depth;
  const LeftOperand& a;
  const RightOperand& b;
  float* c;
  int64_t c_stride;
  FunctionRef<ResultOffsets(int64_t product)> offsets;
  const Epilogue& epilogue;
  const Panels* next = nullptr;  // The right-hand side of a product that is likely to follow.
};

void Multiply(const Context& context, const BlockedProduct& problem);

// Gemm, for the first matrix of `b`.
void Multiply(const Context& context, const MatrixView& a, const Panels& b, float* c, int64_t c_stride,
              const Epilogue& epilogue, const Panels* next = nullptr);

// A left-hand side for Storage::kBfloat16Pairs.
class PairedMatrix {
 public:
  PairedMatrix(const Context& context, const MatrixView& matrix, Isa isa);

  MatrixView view() const { return {pairs_.data(), rows_, columns_, columns_}; }

 private:
  int64_t rows_, columns_;
  Scratch<float> pairs_;
};

}  // namespace ortolan
