#pragma once

#include <cstdint>
#include <vector>

#include "base/cpu/cpu.h"
#include "kernels/trees/forest_kernels.h"
#include "kernels/trees/forest_paths.h"
#include "kernels/trees/trees.h"

namespace ortolan {

// The top of each tree, which may be all of it, as a list of moves between states that fit a byte. Every row takes
// every move, which is far more work than a walk, but a vector does it for up to 64 rows at once.
class TreeTops {
 public:
  struct TreeTop {
    uint32_t first_move, move_count;
    uint32_t first_outcome, states;
    uint32_t depth_left;  // The most steps from an outcome to a leaf.
    bool weighs;          // Its outcomes are the weights of leaves rather than slots.
  };

  TreeTops(const Trees& trees, const Paths& paths, Isa isa);

  // Whether a block of this many rows gains by them.
  bool PayFor(int64_t rows) const { return !tops_.empty() && rows >= kLeastRows; }
  bool AllWeigh() const { return all_weigh_; }
  double cycles_per_row() const { return cycles_per_row_; }
  const TreeTop& operator[](size_t tree) const { return tops_[tree]; }

  int64_t BinBytes() const { return static_cast<int64_t>(binnings_.size() + 1) * ForestKernels::kColumnBytes; }
  void Bin(const float* x, int64_t rows, int64_t row_size, int8_t* bins) const;
  // Adds weights to floats, or stores slots as uint32_t.
  void SweepRows(const TreeTop& crown, const int8_t* bins, int64_t rows, void* results) const;

 private:
  static constexpr int64_t kLeastRows = 24;

  struct Test;

  double Grow(const Trees& trees, const Paths& paths, uint32_t root, std::vector<int16_t>& state_at,
              std::vector<Test>& tests);
  void PlanBins(std::vector<Test> tests);

  const ForestKernels* kernels_;
  std::vector<TreeTop> tops_;
  std::vector<Move> moves_;
  std::vector<uint32_t> outcomes_;
  std::vector<Binning> binnings_;
  std::vector<uint32_t> cuts_;
  double cycles_per_row_ = 0;
  bool all_weigh_ = true;
};

}  // namespace ortolan
