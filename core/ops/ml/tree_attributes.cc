#include "ops/ml/tree_attributes.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "ops/ml/tables.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// Numbered as TreeEnsemble has them.
enum class Mode : uint8_t { kAtMost, kLess, kAtLeast, kGreater, kEqual, kUnequal, kMember = kMemberMode, kLeaf };

constexpr size_t kAnySize = SIZE_MAX;

uint32_t CheckedIndex(int64_t index, size_t count, std::string_view name) {
  Require(index >= 0 && index < static_cast<int64_t>(count), "{} holds {}, which is outside 0..{}", Quoted{name}, index,
          static_cast<int64_t>(count) - 1);
  return static_cast<uint32_t>(index);
}

void RequireSize(std::string_view name, size_t size, size_t wanted) {
  Require(size <= Trees::kMaxNodes, "{} has more than {} elements", Quoted{name}, Trees::kMaxNodes);
  Require(wanted == kAnySize || size == wanted, "{} has {} elements, but needs {}", Quoted{name}, size, wanted);
}

// These lists can be most of a model, so they are read in place.
template <class T = int64_t>
std::span<const T> List(const Attributes& attributes, std::string_view name, size_t size = kAnySize) {
  const Attribute* attribute = attributes.Find(name);
  const auto* list = attribute == nullptr ? nullptr : std::get_if<std::vector<T>>(&attribute->data);
  Require(attribute == nullptr || list != nullptr, "the attribute {} must be a list of {}", Quoted{name}, TypeOf<T>());
  RequireSize(name, list == nullptr ? 0 : list->size(), size);
  return list == nullptr ? std::span<const T>() : *list;
}

std::vector<double> Numbers(const Attributes& attributes, const std::string& name, size_t size = kAnySize) {
  const Tensor list = FirstList(attributes, {name + "_as_tensor", name});
  RequireSize(name, list.size(), size);
  return list ? ToDoubles(list) : std::vector<double>();
}

int64_t CheckedTargets(int64_t targets) {
  Require(targets > 0 && targets <= Trees::kMaxNodes, "the number of targets is {}, but must be in 1..{}", targets,
          Trees::kMaxNodes);
  return targets;
}

// Writes each branch as splits of the one kind that a Forest knows.
class Branches {
 public:
  Branches(const Attributes& attributes, size_t count, std::vector<TreeNode>& nodes)
      : features_(List(attributes, "nodes_featureids", count)),
        missing_is_true_(List(attributes, "nodes_missing_value_tracks_true")),
        nodes_(nodes) {
    if (!missing_is_true_.empty()) RequireSize("nodes_missing_value_tracks_true", missing_is_true_.size(), count);
  }

  // `values` are the members of a set, or one threshold.
  void Write(size_t index, Mode mode, std::span<double> values, uint32_t yes, uint32_t no) {
    const uint32_t feature = CheckedIndex(features_[index], INT32_MAX, "nodes_featureids");
    const bool missing_is_true = mode == Mode::kUnequal || (!missing_is_true_.empty() && missing_is_true_[index] != 0);
    if (!values.empty() && std::isnan(values[0])) values = {};
    if (mode < Mode::kEqual && !values.empty()) {
      const bool yes_above = mode == Mode::kAtLeast || mode == Mode::kGreater;
      nodes_[index] = {.threshold = values[0],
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
    uint32_t search = Search(feature, values, yes, no);
    if (missing != no || values.empty()) {
      search = Add({-std::numeric_limits<double>::infinity(), feature, missing, search, false, true});
    }
    nodes_[index] = nodes_[search];
    nodes_.pop_back();
  }

 private:
  uint32_t Add(const TreeNode& node) {
    nodes_.push_back(node);
    return nodes_.size() - 1;
  }

  // Builds a binary search tree over a set's sorted members, in which NaN is not found. The last node added is its
  // root.
  uint32_t Search(uint32_t feature, std::span<const double> members, uint32_t found, uint32_t absent) {
    if (members.empty()) return absent;
    const size_t middle = members.size() / 2;
    const uint32_t lower = Search(feature, members.first(middle), found, absent);
    const uint32_t higher = Search(feature, members.subspan(middle + 1), found, absent);
    return Add({members[middle], feature, lower, Add({members[middle], feature, found, higher}), false, true});
  }

  std::span<const int64_t> features_, missing_is_true_;
  std::vector<TreeNode>& nodes_;
};

// Finds nodes by the ids of their tree and their own.
class NodeFinder {
 public:
  NodeFinder(std::span<const int64_t> trees, std::span<const int64_t> ids)
      : trees_(trees), ids_(ids), order_(ids.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    const auto before = [&](uint32_t a, uint32_t b) { return Ids(a) < Ids(b); };
    if (!std::is_sorted(order_.begin(), order_.end(), before)) std::sort(order_.begin(), order_.end(), before);
    for (size_t i = 1; i < order_.size(); ++i) {
      Require(before(order_[i - 1], order_[i]), "tree {} has node {} twice", trees[order_[i]], ids[order_[i]]);
    }
  }

  uint32_t Find(int64_t tree, int64_t id) {
    // Ids nearly always count up from 0, so the previous result predicts this one.
    size_t place = origin_ + static_cast<size_t>(id);
    if (place >= order_.size() || Ids(order_[place]) != std::pair(tree, id)) {
      const auto before = [&](uint32_t node) { return Ids(node) < std::pair(tree, id); };
      place = std::partition_point(order_.begin(), order_.end(), before) - order_.begin();
      Require(place < order_.size() && Ids(order_[place]) == std::pair(tree, id), "tree {} has no node {}", tree, id);
      origin_ = place - static_cast<size_t>(id);
    }
    return order_[place];
  }

  // The node of each tree that is listed first.
  std::vector<uint32_t> Roots() const {
    std::vector<uint32_t> roots;
    for (const uint32_t node : order_) {
      if (roots.empty() || trees_[roots.back()] != trees_[node]) roots.push_back(node);
      roots.back() = std::min(roots.back(), node);
    }
    return roots;
  }

 private:
  std::pair<int64_t, int64_t> Ids(uint32_t node) const { return {trees_[node], ids_[node]}; }

  std::span<const int64_t> trees_, ids_;
  std::vector<uint32_t> order_;
  size_t origin_ = 0;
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

// Groups the votes by leaf. Votes that belong to inner nodes are ignored.
void ReadVotes(const Attributes& attributes, const std::string& prefix, NodeFinder& finder, Trees& trees) {
  const std::string targets_name = prefix + "ids";
  const auto targets = List(attributes, targets_name);
  const auto tree_ids = List(attributes, prefix + "treeids", targets.size());
  const auto node_ids = List(attributes, prefix + "nodeids", targets.size());
  const std::vector<double> weights = Numbers(attributes, prefix + "weights", targets.size());
  std::vector<uint32_t> voters(targets.size());
  for (size_t i = 0; i < voters.size(); ++i) {
    TreeNode& node = trees.nodes[voters[i] = finder.Find(tree_ids[i], node_ids[i])];
    if (node.leaf) ++node.above;
  }
  uint32_t count = 0;
  for (TreeNode& node : trees.nodes) {
    if (node.leaf) node.above = node.below = std::exchange(count, count + node.above);
  }
  trees.votes.resize(count);
  for (size_t i = 0; i < voters.size(); ++i) {
    TreeNode& node = trees.nodes[voters[i]];
    if (node.leaf) trees.votes[node.above++] = {CheckedIndex(targets[i], trees.targets, targets_name), weights[i]};
  }
}

}  // namespace

Trees ReadTreesWithIds(const Attributes& attributes, const std::string& vote_prefix, int64_t targets) {
  const auto tree_ids = List(attributes, "nodes_treeids");
  const size_t count = tree_ids.size();
  const auto modes = List<std::string>(attributes, "nodes_modes", count);
  const auto yes = List(attributes, "nodes_truenodeids", count), no = List(attributes, "nodes_falsenodeids", count);
  std::vector<double> thresholds = Numbers(attributes, "nodes_values", count);
  NodeFinder finder(tree_ids, List(attributes, "nodes_nodeids", count));

  Trees trees = {
      .nodes = std::vector<TreeNode>(count, {.leaf = true}),
      .roots = finder.Roots(),
      .targets = CheckedTargets(targets),
      .aggregate = attributes.Choice<Trees::Aggregate>("aggregate_function", "SUM", {"AVERAGE", "SUM", "MIN", "MAX"}),
      .bases = Numbers(attributes, "base_values")};
  Require(std::ssize(trees.bases) <= targets, "has {} base values for {} targets", trees.bases.size(), targets);
  Branches branches(attributes, count, trees.nodes);
  for (size_t i = 0; i < count; ++i) {
    const Mode mode = ModeNamed(modes[i]);
    if (mode == Mode::kLeaf) continue;
    branches.Write(i, mode, {&thresholds[i], 1}, finder.Find(tree_ids[i], yes[i]), finder.Find(tree_ids[i], no[i]));
  }
  ReadVotes(attributes, vote_prefix, finder, trees);
  return trees;
}

Trees ReadIndexedTrees(const Attributes& attributes) {
  const std::vector<double> modes = Numbers(attributes, "nodes_modes"), weights = Numbers(attributes, "leaf_weights");
  const size_t count = modes.size();
  std::vector<double> thresholds = Numbers(attributes, "nodes_splits", count);
  std::vector<double> members = Numbers(attributes, "membership_values");
  const auto targets = List(attributes, "leaf_targetids", weights.size());

  Trees trees;
  trees.targets = CheckedTargets(attributes.Int("n_targets"));
  trees.aggregate = Trees::Aggregate(CheckedIndex(attributes.Int("aggregate_function", 1), 4, "aggregate_function"));
  for (const int64_t root : List(attributes, "tree_roots"))
    trees.roots.push_back(CheckedIndex(root, count, "tree_roots"));
  trees.nodes.resize(count);
  for (uint32_t leaf = 0; leaf < weights.size(); ++leaf) {
    trees.votes.push_back({CheckedIndex(targets[leaf], trees.targets, "leaf_targetids"), weights[leaf]});
    trees.nodes.push_back({.below = leaf, .above = leaf + 1, .leaf = true});
  }

  const auto children = [&](std::string_view ids_name, std::string_view leaves_name) {
    return [&, ids_name, ids = List(attributes, ids_name, count),
            leaves = List(attributes, leaves_name, count)](size_t i) {
      return leaves[i] != 0 ? uint32_t(count) + CheckedIndex(ids[i], weights.size(), ids_name)
                            : CheckedIndex(ids[i], count, ids_name);
    };
  };
  const auto yes = children("nodes_truenodeids", "nodes_trueleafs"),
             no = children("nodes_falsenodeids", "nodes_falseleafs");
  Branches branches(attributes, count, trees.nodes);
  std::span<double> sets = members;
  for (size_t i = 0; i < count; ++i) {
    Require(modes[i] >= 0 && modes[i] <= 6, "\"nodes_modes\" holds {}, which is outside 0..6", modes[i]);
    const auto mode = static_cast<Mode>(static_cast<int>(modes[i]));
    std::span<double> values(&thresholds[i], 1);
    if (mode == Mode::kMember) {
      Require(!sets.empty(), "\"membership_values\" has no set for node {}", i);
      values = {sets.begin(), std::find_if(sets.begin(), sets.end(), [](double value) { return std::isnan(value); })};
      sets = sets.subspan(std::min(values.size() + 1, sets.size()));
    }
    branches.Write(i, mode, values, yes(i), no(i));
  }
  return trees;
}

}  // namespace ortolan
