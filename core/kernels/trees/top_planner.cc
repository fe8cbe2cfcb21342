#include "kernels/trees/top_planner.h"

#include <algorithm>
#include <bit>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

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
Transition MakeTest(const Split& split, size_t from, size_t to) {
  return {1 + split.feature * 2 + split.missing_above, static_cast<int32_t>(ThresholdKey<float>(split)),
          EveryByte(from), EveryByte(to)};
}

class TopPlanner {
 public:
  TopPlanner(const PathPlanner& paths, Isa isa)
      : paths_(paths), cost_of_transition_(kCostOfVectorTransition / Kernels<ForestKernels>(isa).vector_bytes) {}

  TreeTops::Layout Plan(Sections& sections) &&;

 private:
  // A node that rows have reached.
  struct Place {
    uint32_t node = 0, slot = 0;
  };

  int64_t BinBytes() const { return static_cast<int64_t>(binnings_.size() + 1) * ForestKernels::kColumnBytes; }
  double AddTop(Place root);
  size_t CountColumns();
  void PlanBins();

  const PathPlanner& paths_;
  double cost_of_transition_;
  bool all_give_weights_ = true;
  GrowingArray<int16_t> state_at_{paths_.trees().nodes(), kNoState};
  GrowingArray<TreeTops::TreeTop> tops_;
  GrowingArray<Transition> transitions_;
  GrowingArray<uint32_t> outcomes_, cuts_;
  GrowingArray<Binning> binnings_;
};

TreeTops::Layout TopPlanner::Plan(Sections& sections) && {
  const Trees& trees = paths_.trees();
  double cycles = 0;
  for (uint32_t tree = 0; tree < trees.roots.size(); ++tree) {
    // Trees that share their nodes could otherwise take memory out of all proportion to the model.
    if (transitions_.size() > 4 * trees.nodes() || outcomes_.size() > Trees::kMaxNodes) return {};
    cycles += AddTop({trees.roots[tree], PathPlanner::SlotOfRoot(tree)});
  }
  state_at_ = {};
  const auto walk_steps = static_cast<double>(paths_.steps());
  const auto cycles_with = [&](size_t binnings) { return cycles + kCostOfBinning * static_cast<double>(binnings); };
  // Each column needs a binning at least. With very many, those would take more memory than the trees.
  if (cycles_with(CountColumns()) >= walk_steps) return {};
  PlanBins();
  cycles = cycles_with(binnings_.size());
  if (BinBytes() > UINT32_MAX || cycles >= walk_steps) return {};
  return {sections.Add(std::move(tops_)),     sections.Add(std::move(transitions_)), sections.Add(std::move(outcomes_)),
          sections.Add(std::move(binnings_)), sections.Add(std::move(cuts_)),        static_cast<int64_t>(cycles),
          all_give_weights_ ? 1 : 0};
}

// Turns splits into transitions, one level at a time from the root, and keeps the number of levels that costs least.
// Returns that cost.
double TopPlanner::AddTop(Place root) {
  std::vector<Transition> transitions;
  std::vector<Place> places = {root}, best_places = places;  // Of each state.
  std::vector<uint32_t> vacant;
  uint32_t best_height = paths_.HeightOf(root.node);
  size_t best_end = 0;
  double best_cost = best_height + kCostOfWalkSetup;

  // The lower child inherits the state of its split. It needs a transition only if it has a state already, because
  // another split shares it.
  const auto divide = [&](size_t state) {
    const uint32_t node = places[state].node, children = paths_.SlotOfChildren(node);
    const Split& split = paths_.trees().SplitAt(node);
    state_at_[node] = kNoState;
    if (state_at_[split.above] == kNoState) {
      if (vacant.empty()) {
        vacant.push_back(places.size());
        places.emplace_back();
      }
      state_at_[split.above] = static_cast<int16_t>(vacant.back());
      places[vacant.back()] = {split.above, children + 1};
      vacant.pop_back();
    }
    transitions.push_back(MakeTest(split, state, state_at_[split.above]));
    places[state] = {split.below, children};
    if (state_at_[split.below] == kNoState) {
      state_at_[split.below] = static_cast<int16_t>(state);
    } else {
      transitions.push_back(MakeTransition(state, state_at_[split.below]));
      vacant.push_back(state);
    }
  };
  state_at_[root.node] = 0;
  for (uint32_t height = best_height; height > 0; --height) {
    for (size_t state = 0; state < places.size(); ++state) {
      const uint32_t node = places[state].node;
      if (paths_.HeightOf(node) == height && state_at_[node] == state) divide(state);
    }
    const double machine_cost = kCostOfStateMachine + cost_of_transition_ * static_cast<double>(transitions.size());
    const double cost = machine_cost + (height == 1 && paths_.holds_weights() ? 0 : height - 1 + kCostOfWalkSetup);
    if (places.size() > kMostStates || cost > best_cost + kMostExtraCost) break;
    if (cost >= best_cost) continue;
    best_cost = cost;
    best_height = height - 1;
    best_end = transitions.size();
    best_places = places;
  }
  for (const Place place : places) state_at_[place.node] = kNoState;

  const TreeTops::TreeTop top = {
      uint32_t(transitions_.size()), uint32_t(best_end), uint32_t(outcomes_.size()),
      uint32_t(best_places.size()),  best_height,        best_height == 0 && paths_.holds_weights()};
  std::vector<uint32_t> outcomes(std::max(std::bit_ceil(top.states), ForestKernels::kLeastTable));
  std::ranges::transform(best_places, outcomes.begin(), [&](Place place) {
    return top.gives_weights != 0 ? paths_.ThresholdWord<float>(place.node) : place.slot;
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

}  // namespace

TreeTops::Layout PlanTops(const PathPlanner& paths, Isa isa, Sections& sections) {
  return TopPlanner(paths, isa).Plan(sections);
}

}  // namespace ortolan
