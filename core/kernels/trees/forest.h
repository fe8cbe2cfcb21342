#pragma once

#include <cstdint>
#include <span>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"
#include "kernels/gemm/packed.h"
#include "kernels/trees/forest_paths.h"
#include "kernels/trees/forest_tops.h"
#include "kernels/trees/trees.h"

namespace ortolan {

struct ForestLayout {
  int64_t bytes() const { return total_bytes; }

  Paths::Layout paths;
  TreeTops::Layout tops;
  Section<double> bases;
  int64_t targets, total_bytes;
  Trees::Aggregate aggregate;
  Isa isa;
};

// Adds the arrays of a Forest to `sections`. It frees each part of the trees once that has served, so that the two
// together never take much more memory than the finished forest. Throws if the nodes form a cycle.
ForestLayout PlanForest(Trees trees, Isa isa, Sections& sections);

// An ensemble of decision trees, laid out so that no branch depends on the data.
//
// A block of rows goes through the upper levels of each tree with vector instructions (TreeTops), and through the
// remaining levels in eight interleaved walks (Paths). With fewer than eight rows, each row walks eight trees at once
// instead. Votes are always added in the order of the trees, so a row's result is the same in any batch and on any
// processor.
class Forest {
 public:
  // The packed bytes must outlive it.
  explicit Forest(const Packed<ForestLayout>& packed);

  int64_t targets() const { return targets_; }
  // How many features a row must have.
  int64_t features() const { return paths_.features(); }

  // Computes the dense [rows, targets] scores of the dense [rows, row_size] features, in float or double.
  template <class Real>
  void Evaluate(const Context& context, const Real* x, int64_t rows, int64_t row_size, Real* y) const;

 private:
  template <class Real>
  struct Block;

  template <class Real>
  void CountByTree(const Context& context, const Block<Real>& block) const;
  template <class Real>
  void CountByRow(const Context& context, const Block<Real>& block) const;
  template <class Real>
  void CountVotes(uint32_t leaf, Real* scores, int64_t stride) const;
  template <class Real>
  void Finish(const Block<Real>& block, Real* y) const;

  Paths paths_;
  TreeTops tops_;
  std::span<const double> bases_;
  int64_t targets_;
  Trees::Aggregate aggregate_;
};

}  // namespace ortolan
