#include "kernels/trees/forest_tops.h"

#include <algorithm>
#include <bit>

namespace ortolan {
namespace {

constexpr size_t kMostStates = 256, kMostCuts = 255;
constexpr int16_t kNoState = -1;

// Costs are measured in steps of a walk, each of which takes little more than a cycle.
constexpr double kCostOfVectorTransition = 1.75;
constexpr double kCostOfStateMachine = 0.5;
constexpr double kCostOfWalkSetup = 1.5;
constexpr double kCostOfBinning = 3;
// The search for the best number of levels ends when the cost exceeds the best so far by this much.
constexpr double kMostExtraCost = 8;

int32_t EveryByte(uint32_t byte) { return static_cast<int32_t>((byte & 0xFF) * 0x01010101U); }

Transition MakeTransition(size_t from, size_t to) { return {0, EveryByte(0x80), EveryByte(from), EveryByte(to)}; }

}  // namespace

// The comparison of a transition. A transition without one reads column 0, which holds the highest bin, and so is
// always taken.
struct TreeTops::Test {
  uint32_t column;  // Twice the feature, and 1 more if NaN goes above.
  uint32_t key;
  uint32_t transition;
};

TreeTops::TreeTops(const Trees& trees, const Paths& paths, Isa isa) : kernels_(&Kernels<ForestKernels>(isa)) {
  std::vector<int16_t> state_at(trees.nodes.size(), kNoState);
  std::vector<Test> tests;
  // Trees that share their nodes could otherwise take memory out of all proportion to the model.
  const size_t most_transitions = 4 * trees.nodes.size();
  for (const uint32_t root : trees.roots) {
    cycles_per_row_ += AddTop(trees, paths, root, state_at, tests);
    all_give_weights_ &= tops_.back().gives_weights;
    if (transitions_.size() > most_transitions || outcomes_.size() > Trees::kMaxNodes) break;
  }
  PlanBins(std::move(tests));
  cycles_per_row_ += kCostOfBinning * static_cast<double>(binnings_.size());
  const bool addressable = BinBytes() <= UINT32_MAX;
  if (tops_.size() < trees.roots.size() || !addressable || cycles_per_row_ >= static_cast<double>(paths.steps())) {
    tops_.clear();
  }
}

// Turns splits into transitions, one level at a time from the root, and keeps the number of levels that costs least.
// Returns that cost.
double TreeTops::AddTop(const Trees& trees, const Paths& paths, uint32_t root, std::vector<int16_t>& state_at,
                        std::vector<Test>& tests) {
  const size_t first_transition = transitions_.size();
  const double cost_of_transition = kCostOfVectorTransition / kernels_->vector_bytes;
  std::vector<uint32_t> node_of = {root}, best_nodes = node_of, vacant;
  uint32_t best_height = paths.place(root).height;
  size_t best_end = first_transition;
  double best_cost = best_height + kCostOfWalkSetup;

  // The lower child inherits the state of its split. It needs a transition only if it has a state already, because
  // another split shares it.
  const auto split = [&](size_t state) {
    const TreeNode& node = trees.nodes[node_of[state]];
    state_at[node_of[state]] = kNoState;
    if (state_at[node.above] == kNoState) {
      if (vacant.empty()) {
        vacant.push_back(node_of.size());
        node_of.push_back(0);
      }
      state_at[node.above] = static_cast<int16_t>(vacant.back());
      node_of[vacant.back()] = node.above;
      vacant.pop_back();
    }
    tests.push_back({node.feature * 2 + node.missing_above, ThresholdKey<float>(node), uint32_t(transitions_.size())});
    transitions_.push_back(MakeTransition(state, state_at[node.above]));
    node_of[state] = node.below;
    if (state_at[node.below] == kNoState) {
      state_at[node.below] = static_cast<int16_t>(state);
    } else {
      transitions_.push_back(MakeTransition(state, state_at[node.below]));
      vacant.push_back(state);
    }
  };
  state_at[root] = 0;
  for (uint32_t height = best_height; height > 0; --height) {
    for (size_t state = 0; state < node_of.size(); ++state) {
      const uint32_t node = node_of[state];
      if (state_at[node] == state && paths.place(node).height == height) split(state);
    }
    const double machine_cost =
        kCostOfStateMachine + cost_of_transition * static_cast<double>(transitions_.size() - first_transition);
    const double cost = machine_cost + (height == 1 && paths.holds_weights() ? 0 : height - 1 + kCostOfWalkSetup);
    if (node_of.size() > kMostStates || cost > best_cost + kMostExtraCost) break;
    if (cost >= best_cost) continue;
    best_cost = cost;
    best_height = height - 1;
    best_end = transitions_.size();
    best_nodes = node_of;
  }
  for (const uint32_t node : node_of) state_at[node] = kNoState;
  transitions_.resize(best_end);
  while (!tests.empty() && tests.back().transition >= best_end) tests.pop_back();

  const TreeTop top = {uint32_t(first_transition),
                       uint32_t(best_end - first_transition),
                       uint32_t(outcomes_.size()),
                       uint32_t(best_nodes.size()),
                       best_height,
                       best_height == 0 && paths.holds_weights()};
  for (const uint32_t node : best_nodes) {
    const uint32_t slot = paths.place(node).slot;
    outcomes_.push_back(top.gives_weights ? paths.words<float>()[slot] : slot);
  }
  outcomes_.resize(top.first_outcome + std::max(std::bit_ceil(top.states), ForestKernels::kLeastTable));
  tops_.push_back(top);
  return best_cost;
}

// A feature with more thresholds than a byte can tell apart gets several columns.
void TreeTops::PlanBins(std::vector<Test> tests) {
  std::sort(tests.begin(), tests.end(), [](const Test& a, const Test& b) {
    return (uint64_t{a.column} << 32 | a.key) < (uint64_t{b.column} << 32 | b.key);
  });
  std::vector<uint32_t> keys;
  for (size_t next = 0; next < tests.size(); keys.clear()) {
    const uint32_t column = tests[next].column;
    for (; next < tests.size() && tests[next].column == column; ++next) {
      if (keys.empty() || keys.back() != tests[next].key) {
        if (keys.size() == kMostCuts) break;
        keys.push_back(tests[next].key);
      }
      transitions_[tests[next].transition].column_start = BinBytes();
      transitions_[tests[next].transition].threshold = EveryByte((keys.size() - 1) ^ 0x80);
    }
    const uint32_t levels = std::bit_width(keys.size()), first = cuts_.size();
    binnings_.push_back({column / 2, column % 2 == 1 ? INT32_MAX : INT32_MIN, levels, first});
    cuts_.resize(first + std::max(1U << levels, ForestKernels::kLeastTable), INT32_MAX);
    for (uint32_t rank = 1; rank <= keys.size(); ++rank) {
      cuts_[first + (((1U << levels) + rank) >> (std::countr_zero(rank) + 1))] = keys[rank - 1] ^ 0x80000000;
    }
  }
}

void TreeTops::Bin(const float* x, int64_t rows, int64_t row_size, int8_t* bins) const {
  bins = std::fill_n(bins, ForestKernels::kColumnBytes, INT8_MAX);
  kernels_->bin(binnings_.data(), std::ssize(binnings_), cuts_.data(), x, rows, row_size, bins);
}

void TreeTops::RunStateMachine(const TreeTop& top, const int8_t* bins, int64_t rows, void* results) const {
  const StateMachine machine = {transitions_.data() + top.first_transition, top.transition_count,
                                &outcomes_[top.first_outcome], top.states};
  kernels_->run(machine, bins, rows, top.gives_weights, results);
}

}  // namespace ortolan
