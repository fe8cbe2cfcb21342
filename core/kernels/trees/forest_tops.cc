#include "kernels/trees/forest_tops.h"

#include <algorithm>

namespace ortolan {

void TreeTops::Bin(const float* x, int64_t rows, int64_t row_size, int8_t* bins) const {
  bins = std::fill_n(bins, ForestKernels::kColumnBytes, INT8_MAX);
  kernels_->bin(layout_.binnings.In(data_).data(), layout_.binnings.count, layout_.cuts.In(data_).data(), x, rows,
                row_size, bins);
}

void TreeTops::RunStateMachine(const TreeTop& top, const int8_t* bins, int64_t rows, void* results) const {
  const StateMachine machine = {layout_.transitions.In(data_).data() + top.first_transition, top.transition_count,
                                &layout_.outcomes.In(data_)[top.first_outcome], top.states};
  kernels_->run(machine, bins, rows, top.gives_weights != 0, results);
}

}  // namespace ortolan
