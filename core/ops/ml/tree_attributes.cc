#include "ops/ml/tree_attributes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include "base/error.h"
#include "ops/ml/list_reader.h"
#include "ops/ml/node_finder.h"

namespace ortolan {
namespace {

// Numbered as TreeEnsemble has them.
enum class Mode : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember, kLeaf };

using IntegerReader = ListReader<int64_t>;
using NumberReader = ListReader<double>;

uint32_t CheckedIndex(int64_t index, size_t count, std::string_view name) {
  Require(index >= 0 && index < static_cast<int64_t>(count), "{} holds {}, which is outside 0..{}", Quoted{name}, index,
          static_cast<int64_t>(count) - 1);
  return static_cast<uint32_t>(index);
}

uint32_t NextIndex(IntegerReader& list, size_t count) { return CheckedIndex(list.Next(), count, list.name()); }

// The older operators have a second attribute for numbers that need more than a float.
std::string NameOfNumbers(const Attributes& attributes, const std::string& name) {
  return NumberReader(attributes, name + "_as_tensor").done() ? name : name + "_as_tensor";
}

int64_t CheckedTargets(int64_t targets) {
  Require(targets > 0 && targets <= Trees::kMaxNodes, "the number of targets is {}, but must be in 1..{}", targets,
          Trees::kMaxNodes);
  return targets;
}

// Writes each branch as splits of the one kind that a Forest knows.
class Branches {
 public:
  // The lists have `nodes` items. The branches become the first splits, and those that they add follow.
  Branches(const Attributes& attributes, size_t nodes, size_t branches, Trees& trees)
      : features_(attributes, "nodes_featureids", nodes), trees_(trees) {
    constexpr const char* kName = "nodes_missing_value_tracks_true";
    if (!IntegerReader(attributes, kName).done()) missing_is_true_.emplace(attributes, kName, nodes);
    trees.splits = {branches, Split()};
  }

  void SkipLeaf() {
    features_.Next();
    NextMissingIsTrue();
  }

  // `values` are the members of a set, or one threshold.
  void Write(Mode mode, std::span<double> values, uint32_t yes, uint32_t no) {
    Split& split = trees_.splits[written_++];
    const uint32_t feature = NextIndex(features_, INT32_MAX);
    const bool missing_is_true = NextMissingIsTrue() || mode == Mode::kUnequal;
    if (!values.empty() && std::isnan(values[0])) values = {};
    if (mode < Mode::kEqual && !values.empty()) {
      const bool yes_above = mode == Mode::kAtLeast || mode == Mode::kGreater;
      split = {.threshold = values[0],
               .feature = feature,
               .below = yes_above ? no : yes,
               .above = yes_above ? yes : no,
               .inclusive = mode == Mode::kLess || mode == Mode::kAtLeast,
               .missing_above = missing_is_true == yes_above};
      return;
    }
    const uint32_t missing = missing_is_true ? yes : no;
    if (mode == Mode::kUnequal) std::swap(yes, no);
    std::sort(values.begin(), values.end());
    if (missing == no && !values.empty()) {
      split = FirstStep(feature, values, yes, no);
    } else {
      split = {.threshold = -std::numeric_limits<double>::infinity(),
               .feature = feature,
               .below = missing,
               .above = Search(feature, values, yes, no),
               .inclusive = true};
    }
  }

 private:
  bool NextMissingIsTrue() { return missing_is_true_ && missing_is_true_->Next() != 0; }

  uint32_t Add(const Split& split) {
    trees_.splits.Append(split);
    return trees_.nodes() - 1;
  }

  // Builds a binary search tree over a set's sorted members, in which NaN is not found.
  uint32_t Search(uint32_t feature, std::span<const double> members, uint32_t found, uint32_t absent) {
    return members.empty() ? absent : Add(FirstStep(feature, members, found, absent));
  }

  Split FirstStep(uint32_t feature, std::span<const double> members, uint32_t found, uint32_t absent) {
    const size_t middle = members.size() / 2;
    const uint32_t lower = Search(feature, members.first(middle), found, absent);
    const uint32_t higher = Search(feature, members.subspan(middle + 1), found, absent);
    const uint32_t at_least = Add({.threshold = members[middle], .feature = feature, .below = found, .above = higher});
    return {.threshold = members[middle], .feature = feature, .below = lower, .above = at_least, .inclusive = true};
  }

  IntegerReader features_;
  std::optional<IntegerReader> missing_is_true_;
  Trees& trees_;
  size_t written_ = 0;
};

Mode ModeNamed(std::string_view name) {
  if (name == "LEAF") return Mode::kLeaf;
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  Require(found != std::end(kNames), "a node's mode is {}, which is neither LEAF nor one of {}", Quoted{name},
          std::span(kNames));
  return static_cast<Mode>(found - kNames);
}

// Counts the leaves, and gives each node its number.
GrowingArray<Mode> NumberNodes(const Attributes& attributes, NodeFinder& finder, Trees& trees) {
  GrowingArray<Mode> modes;
  for (ListReader<std::string> names(attributes, "nodes_modes", finder.size()); !names.done();) {
    const Mode mode = ModeNamed(names.Next());
    modes.Append(mode);
    if (mode == Mode::kLeaf) ++trees.leaves;
  }
  IntegerReader tree_ids(attributes, "nodes_treeids", modes.size()), ids(attributes, "nodes_nodeids", modes.size());
  for (uint32_t i = 0, leaf = 0, split = trees.leaves; i < modes.size(); ++i) {
    finder.Add(tree_ids.Next(), ids.Next(), modes[i] == Mode::kLeaf ? leaf++ : split++);
  }
  trees.roots = finder.Finish();
  return modes;
}

void ReadSplits(const Attributes& attributes, NodeFinder& finder, Trees& trees) {
  const GrowingArray<Mode> modes = NumberNodes(attributes, finder, trees);
  const size_t count = modes.size();
  IntegerReader tree_ids(attributes, "nodes_treeids", count);
  IntegerReader yes_ids(attributes, "nodes_truenodeids", count), no_ids(attributes, "nodes_falsenodeids", count);
  NumberReader thresholds(attributes, NameOfNumbers(attributes, "nodes_values"), count);
  Branches branches(attributes, count, count - trees.leaves, trees);
  for (size_t i = 0; i < count; ++i) {
    const int64_t tree = tree_ids.Next(), yes = yes_ids.Next(), no = no_ids.Next();
    double threshold = thresholds.Next();
    if (modes[i] == Mode::kLeaf) {
      branches.SkipLeaf();
    } else {
      branches.Write(modes[i], {&threshold, 1}, finder.Find(tree, yes), finder.Find(tree, no));
    }
  }
}

// Votes that belong to inner nodes are ignored.
void ReadVotes(const Attributes& attributes, const std::string& prefix, NodeFinder& finder, Trees& trees) {
  IntegerReader targets(attributes, prefix + "ids");
  const size_t count = IntegerReader(attributes, targets.name()).SkipAll();
  IntegerReader tree_ids(attributes, prefix + "treeids", count), ids(attributes, prefix + "nodeids", count);
  NumberReader weights(attributes, NameOfNumbers(attributes, prefix + "weights"), count);
  for (size_t i = 0; i < count; ++i) {
    const uint32_t node = finder.Find(tree_ids.Next(), ids.Next());
    const int64_t target = targets.Next();
    const double weight = weights.Next();
    if (trees.IsLeaf(node)) trees.votes.Append({node, CheckedIndex(target, trees.targets, targets.name()), weight});
  }
}

// In the list of all sets, each ends with NaN.
std::vector<double> NextSet(NumberReader& members, size_t node) {
  Require(!members.done(), "{} has no set for node {}", Quoted{members.name()}, node);
  std::vector<double> set;
  while (!members.done()) {
    const double member = members.Next();
    if (std::isnan(member)) break;
    set.push_back(member);
  }
  return set;
}

// The children of TreeEnsemble's nodes on one side.
class Children {
 public:
  Children(const Attributes& attributes, const std::string& side, size_t branches, uint32_t leaves)
      : ids_(attributes, "nodes_" + side + "nodeids", branches),
        is_leaf_(attributes, "nodes_" + side + "leafs", branches),
        branches_(branches),
        leaves_(leaves) {}

  uint32_t Next() { return is_leaf_.Next() != 0 ? NextIndex(ids_, leaves_) : leaves_ + NextIndex(ids_, branches_); }

 private:
  IntegerReader ids_, is_leaf_;
  size_t branches_;
  uint32_t leaves_;
};

}  // namespace

Trees ReadTreesWithIds(const Attributes& attributes, const std::string& vote_prefix, int64_t targets) {
  Trees trees = {
      .targets = CheckedTargets(targets),
      .aggregate = attributes.Choice<Trees::Aggregate>("aggregate_function", "SUM", {"AVERAGE", "SUM", "MIN", "MAX"})};
  for (NumberReader bases(attributes, NameOfNumbers(attributes, "base_values")); !bases.done();) {
    trees.bases.push_back(bases.Next());
  }
  Require(std::ssize(trees.bases) <= targets, "has {} base values for {} targets", trees.bases.size(), targets);
  NodeFinder finder(IntegerReader(attributes, "nodes_treeids"));
  ReadSplits(attributes, finder, trees);
  ReadVotes(attributes, vote_prefix, finder, trees);
  return trees;
}

Trees ReadIndexedTrees(const Attributes& attributes) {
  Trees trees = {
      .leaves = static_cast<uint32_t>(NumberReader(attributes, "leaf_weights").SkipAll()),
      .targets = CheckedTargets(attributes.Int("n_targets")),
      .aggregate = Trees::Aggregate(CheckedIndex(attributes.Int("aggregate_function", 1), 4, "aggregate_function"))};
  NumberReader weights(attributes, "leaf_weights", trees.leaves);
  IntegerReader targets(attributes, "leaf_targetids", trees.leaves);
  for (uint32_t leaf = 0; leaf < trees.leaves; ++leaf) {
    trees.votes.Append({leaf, NextIndex(targets, trees.targets), weights.Next()});
  }

  const size_t count = NumberReader(attributes, "nodes_modes").SkipAll();
  for (IntegerReader roots(attributes, "tree_roots"); !roots.done();) {
    trees.roots.push_back(trees.leaves + NextIndex(roots, count));
  }
  NumberReader modes(attributes, "nodes_modes", count), thresholds(attributes, "nodes_splits", count);
  NumberReader members(attributes, "membership_values");
  Children yes(attributes, "true", count, trees.leaves), no(attributes, "false", count, trees.leaves);
  Branches branches(attributes, count, count, trees);
  for (size_t i = 0; i < count; ++i) {
    const double number = modes.Next();
    Require(number >= 0 && number <= 6, "\"nodes_modes\" holds {}, which is outside 0..6", number);
    const auto mode = static_cast<Mode>(static_cast<int>(number));
    double threshold = thresholds.Next();
    std::vector<double> set = mode == Mode::kMember ? NextSet(members, i) : std::vector<double>();
    branches.Write(mode, mode == Mode::kMember ? set : std::span(&threshold, 1), yes.Next(), no.Next());
  }
  return trees;
}

}  // namespace ortolan
