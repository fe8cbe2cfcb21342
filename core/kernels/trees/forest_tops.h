#pragma once

#include <cstdint>
#include <vector>

#include "base/cpu/cpu.h"
#include "kernels/trees/forest_kernels.h"
#include "kernels/trees/forest_paths.h"
#include "kernels/trees/trees.h"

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
    uint32_t depth_left;  // The most steps from an outcome to a leaf.
    bool gives_weights;   // Its outcomes are the weights of leaves rather than slots.
  };

  TreeTops(const Trees& trees, const Paths& paths, Isa isa);

  // Whether a block of this many rows is faster with the state machines than with walks alone.
  bool AreFasterFor(int64_t rows) const { return !tops_.empty() && rows >= kLeastRows; }
  bool AllGiveWeights() const { return all_give_weights_; }
  double cycles_per_row() const { return cycles_per_row_; }
  const TreeTop& operator[](size_t tree) const { return tops_[tree]; }

  int64_t BinBytes() const { return static_cast<int64_t>(binnings_.size() + 1) * ForestKernels::kColumnBytes; }
  void Bin(const float* x, int64_t rows, int64_t row_size, int8_t* bins) const;
  // Adds each row's weight to a float if the top gives weights, and otherwise stores the slot reached, as a uint32_t.
  void RunStateMachine(const TreeTop& top, const int8_t* bins, int64_t rows, void* results) const;

 private:
  static constexpr int64_t kLeastRows = 24;

  struct Test;

  double AddTop(const Trees& trees, const Paths& paths, uint32_t root, std::vector<int16_t>& state_at,
                std::vector<Test>& tests);
  void PlanBins(std::vector<Test> tests);

  const ForestKernels* kernels_;
  std::vector<TreeTop> tops_;
  std::vector<Transition> transitions_;
  std::vector<uint32_t> outcomes_;
  std::vector<Binning> binnings_;
  std::vector<uint32_t> cuts_;
  double cycles_per_row_ = 0;
  bool all_give_weights_ = true;
};

}  // namespace ortolan
