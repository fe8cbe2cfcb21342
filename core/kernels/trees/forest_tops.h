#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "kernels/trees/forest_kernels.h"
#include "kernels/trees/sections.h"

namespace ortolan {

// The upper levels of each tree, or all of it, as a state machine whose states fit in a byte. A state stands for a node
// that a row has reached, and each split is one transition. The tree  x0 > 5 ? (x1 > 2 ? C : B) : A  becomes:
//
//    transition 1:  rows in state 0 with x0 > 5 go to state 1
//    transition 2:  rows in state 1 with x1 > 2 go to state 2
//    outcomes:      state 0: A, state 1: B, state 2: C
//
// Features are first quantised to bytes by the thresholds that occur. Every row then takes every transition, which is
// far more work than a walk, but one vector does it for up to 64 rows. A cost model chooses how many levels to convert.
class TreeTops {
 public:
  struct TreeTop {
    uint32_t first_transition, transition_count;
    uint32_t first_outcome, states;
    uint32_t depth_left;     // The most steps from an outcome to a leaf.
    uint32_t gives_weights;  // Whether its outcomes are the weights of leaves rather than slots.
  };
  // Has no arrays if walks alone are faster.
  struct Layout {
    Section<TreeTop> tops;
    Section<Transition> transitions;
    Section<uint32_t> outcomes;
    Section<Binning> binnings;
    Section<uint32_t> cuts;
    int64_t cycles_per_row = 0, all_give_weights = 0;
  };

  TreeTops(const Layout& layout, const std::byte* data, Isa isa)
      : kernels_(&Kernels<ForestKernels>(isa)), layout_(layout), data_(data) {}

  // Whether a block of this many rows is faster with the state machines than with walks alone.
  bool AreFasterFor(int64_t rows) const { return layout_.tops.count > 0 && rows >= kLeastRows; }
  bool AllGiveWeights() const { return layout_.all_give_weights != 0; }
  double cycles_per_row() const { return static_cast<double>(layout_.cycles_per_row); }
  const TreeTop& operator[](size_t tree) const { return layout_.tops.In(data_)[tree]; }

  int64_t BinBytes() const { return (layout_.binnings.count + 1) * ForestKernels::kColumnBytes; }
  void Bin(const float* x, int64_t rows, int64_t row_size, int8_t* bins) const;
  // Adds each row's weight to a float if the top gives weights, and otherwise stores the slot reached, as a uint32_t.
  void RunStateMachine(const TreeTop& top, const int8_t* bins, int64_t rows, void* results) const;

 private:
  static constexpr int64_t kLeastRows = 24;

  const ForestKernels* kernels_;
  Layout layout_;
  const std::byte* data_;
};

}  // namespace ortolan
