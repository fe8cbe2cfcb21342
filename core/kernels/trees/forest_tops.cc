#include "kernels/trees/forest_tops.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_set>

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

// It reads column 0, which holds the highest bin, and so is always taken.
Transition MakeTransition(size_t from, size_t to) { return {0, EveryByte(0x80), EveryByte(from), EveryByte(to)}; }

// Until all thresholds are known and PlanBins runs, a transition has the key itself in place of a bin. In place of a
// column it has 1 + twice the feature, and 1 more if NaN goes above.
Transition MakeTest(const TreeNode& split, size_t from, size_t to) {
  return {1 + split.feature * 2 + split.missing_above, static_cast<int32_t>(ThresholdKey<float>(split)),
          EveryByte(from), EveryByte(to)};
}

}  // namespace

void TopPlanner::Add(const Trees& trees, const PathPlan& paths) {
  nodes_ += trees.nodes.size();
  state_at_.assign(trees.nodes.size(), kNoState);
  for (const uint32_t root : trees.roots) {
    // Trees that share their nodes could otherwise take memory out of all proportion to the model.
    given_up_ |= transitions_.size() > 4 * nodes_ || outcomes_.size() > Trees::kMaxNodes;
    if (!given_up_) cycles_ += AddTop(trees, paths, root);
  }
}

TreeTops::Layout TopPlanner::Finish(int64_t walk_steps, Sections& sections) && {
  const auto cycles_with = [&](size_t binnings) { return cycles_ + kCostOfBinning * static_cast<double>(binnings); };
  // Each column needs a binning at least. With very many, those would take more memory than the trees.
  if (given_up_ || cycles_with(CountColumns()) >= static_cast<double>(walk_steps)) return {};
  PlanBins();
  cycles_ = cycles_with(binnings_.size());
  if (BinBytes() > UINT32_MAX || cycles_ >= static_cast<double>(walk_steps)) return {};
  return {sections.Add(std::move(tops_)),     sections.Add(std::move(transitions_)), sections.Add(std::move(outcomes_)),
          sections.Add(std::move(binnings_)), sections.Add(std::move(cuts_)),        static_cast<int64_t>(cycles_),
          all_give_weights_ ? 1 : 0};
}

// Turns splits into transitions, one level at a time from the root, and keeps the number of levels that costs least.
// Returns that cost.
double TopPlanner::AddTop(const Trees& trees, const PathPlan& paths, uint32_t root) {
  std::vector<Transition> transitions;
  const double cost_of_transition = kCostOfVectorTransition / vector_bytes_;
  std::vector<uint32_t> node_of = {root}, best_nodes = node_of, vacant;
  uint32_t best_height = paths.places[root].height;
  size_t best_end = 0;
  double best_cost = best_height + kCostOfWalkSetup;

  // The lower child inherits the state of its split. It needs a transition only if it has a state already, because
  // another split shares it.
  const auto split = [&](size_t state) {
    const TreeNode& node = trees.nodes[node_of[state]];
    state_at_[node_of[state]] = kNoState;
    if (state_at_[node.above] == kNoState) {
      if (vacant.empty()) {
        vacant.push_back(node_of.size());
        node_of.push_back(0);
      }
      state_at_[node.above] = static_cast<int16_t>(vacant.back());
      node_of[vacant.back()] = node.above;
      vacant.pop_back();
    }
    transitions.push_back(MakeTest(node, state, state_at_[node.above]));
    node_of[state] = node.below;
    if (state_at_[node.below] == kNoState) {
      state_at_[node.below] = static_cast<int16_t>(state);
    } else {
      transitions.push_back(MakeTransition(state, state_at_[node.below]));
      vacant.push_back(state);
    }
  };
  state_at_[root] = 0;
  for (uint32_t height = best_height; height > 0; --height) {
    for (size_t state = 0; state < node_of.size(); ++state) {
      const uint32_t node = node_of[state];
      if (state_at_[node] == state && paths.places[node].height == height) split(state);
    }
    const double machine_cost = kCostOfStateMachine + cost_of_transition * static_cast<double>(transitions.size());
    const double cost = machine_cost + (height == 1 && paths.holds_weights ? 0 : height - 1 + kCostOfWalkSetup);
    if (node_of.size() > kMostStates || cost > best_cost + kMostExtraCost) break;
    if (cost >= best_cost) continue;
    best_cost = cost;
    best_height = height - 1;
    best_end = transitions.size();
    best_nodes = node_of;
  }
  for (const uint32_t node : node_of) state_at_[node] = kNoState;

  const TreeTops::TreeTop top = {
      uint32_t(transitions_.size()), uint32_t(best_end), uint32_t(outcomes_.size()),
      uint32_t(best_nodes.size()),   best_height,        best_height == 0 && paths.holds_weights};
  std::vector<uint32_t> outcomes(std::max(std::bit_ceil(top.states), ForestKernels::kLeastTable));
  std::ranges::transform(best_nodes, outcomes.begin(), [&](uint32_t node) {
    const uint32_t slot = paths.places[node].slot;
    return top.gives_weights != 0 ? paths.narrow_words[slot - paths.first_slot] : slot;
  });
  transitions_.Append(std::span(transitions).first(best_end));
  outcomes_.Append(outcomes);
  tops_.Append(top);
  all_give_weights_ &= top.gives_weights != 0;
  return best_cost;
}

size_t TopPlanner::CountColumns() {
  std::unordered_set<uint32_t> columns;
  for (size_t index = 0; index < transitions_.size(); ++index) columns.insert(transitions_[index].column_start);
  return columns.size() - columns.count(0);
}

// A feature with more thresholds than a byte can tell apart gets several columns.
void TopPlanner::PlanBins() {
  std::map<uint32_t, std::vector<uint32_t>> readers;
  for (uint32_t index = 0; index < transitions_.size(); ++index) {
    if (const uint32_t column = transitions_[index].column_start; column != 0) readers[column - 1].push_back(index);
  }
  std::vector<uint64_t> tests;  // A key above the index of its transition.
  std::vector<uint32_t> keys, cuts;
  for (const auto& [column, indices] : readers) {
    tests.resize(indices.size());
    std::ranges::transform(indices, tests.begin(), [&](uint32_t index) {
      return uint64_t{static_cast<uint32_t>(transitions_[index].threshold)} << 32 | index;
    });
    std::sort(tests.begin(), tests.end());
    for (auto next = tests.begin(); next != tests.end(); keys.clear()) {
      for (; next != tests.end(); ++next) {
        if (keys.empty() || keys.back() != *next >> 32) {
          if (keys.size() == kMostCuts) break;
          keys.push_back(*next >> 32);
        }
        Transition& transition = transitions_[static_cast<uint32_t>(*next)];
        transition.column_start = BinBytes();
        transition.threshold = EveryByte((keys.size() - 1) ^ 0x80);
      }
      const uint32_t levels = std::bit_width(keys.size());
      binnings_.Append(Binning{column / 2, column % 2 == 1 ? INT32_MAX : INT32_MIN, levels, uint32_t(cuts_.size())});
      cuts.assign(std::max(1U << levels, ForestKernels::kLeastTable), INT32_MAX);
      for (uint32_t rank = 1; rank <= keys.size(); ++rank) {
        cuts[((1U << levels) + rank) >> (std::countr_zero(rank) + 1)] = keys[rank - 1] ^ 0x80000000;
      }
      cuts_.Append(cuts);
    }
  }
}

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
