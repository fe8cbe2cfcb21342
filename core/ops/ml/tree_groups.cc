#include "ops/ml/tree_groups.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <optional>
#include <utility>

#include "base/error.h"
#include "onnx/attribute_lists.h"
#include "ops/ml/tables.h"
#include "ops/ml/tree_attributes.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// All forms of such a group fit in the second-level cache together.
constexpr size_t kFewestNodes = 2048;
constexpr size_t kAllThatAreLeft = SIZE_MAX;

// Lists that have an item for each node, or for each vote.
class ParallelLists {
 public:
  ParallelLists(const Attributes& attributes, const std::string& prefix, std::initializer_list<const char*> names) {
    for (const char* name : names) lists_.emplace_back(attributes, prefix + name);
  }

  onnx::ListCursor& first() { return lists_.front(); }

  // How many of the next items belong to the trees up to this one, if the first list has the ids of trees.
  size_t CountUpTo(int64_t tree) {
    constexpr size_t kStep = 256;
    for (size_t count = 0;;) {
      const std::span ids = first().Ahead(count + kStep);
      if (count == ids.size()) return count;
      for (; count < ids.size(); ++count) {
        if (ids[count] > tree) return count;
      }
    }
  }

  // Returns whether each list is still in step with the first, or else empty.
  bool Take(size_t count, Attributes& group) {
    for (onnx::ListCursor& list : lists_) {
      list.Take(count, group);
      if (list.taken() != first().taken() && list.taken() != 0) return false;
    }
    return true;
  }

 private:
  std::list<onnx::ListCursor> lists_;
};

// What seems wrong with a group may be right in the whole forest, where a missing node is listed elsewhere.
bool Succeeds(FunctionRef<bool()> attempt) {
  try {
    return attempt();
  } catch (const Error&) {
    return false;
  }
}

std::vector<double> NumbersOf(const Attributes& attributes, std::string_view name) {
  const Tensor list = FirstList(attributes, {name});
  return list ? ToDoubles(list) : std::vector<double>();
}

// From a place in the forest to one in a group. A place before the group becomes -1.
int64_t CountedFrom(size_t first, int64_t index) {
  return std::cmp_less(index, first) ? -1 : index - static_cast<int64_t>(first);
}

// Counts the children of a group's nodes from its own first node and leaf, and returns how many leaves they need.
size_t RenumberChildren(Attributes& group, size_t first_node, size_t first_leaf) {
  size_t leaves = 0;
  for (const std::string side : {"nodes_true", "nodes_false"}) {
    std::vector<int64_t> children = group.Ints(side + "nodeids");
    const std::vector<int64_t> is_leaf = group.Ints(side + "leafs");
    for (size_t i = 0; i < std::min(children.size(), is_leaf.size()); ++i) {
      children[i] = CountedFrom(is_leaf[i] != 0 ? first_leaf : first_node, children[i]);
      if (is_leaf[i] != 0) leaves = std::max(leaves, static_cast<size_t>(children[i]) + 1);
    }
    group.Set({side + "nodeids", std::move(children)});
  }
  return leaves;
}

// Moves the sets of a group's nodes from `sets`, in which each ends with NaN.
void TakeSets(std::span<const double>& sets, Attributes& group) {
  size_t size = 0;
  for (auto left = std::ranges::count(NumbersOf(group, "nodes_modes"), kMemberMode); left > 0 && size < sets.size();) {
    if (std::isnan(sets[size++])) --left;
  }
  group.Set({"membership_values", Tensor::Vector(std::vector(sets.begin(), sets.begin() + size))});
  sets = sets.subspan(size);
}

}  // namespace

bool ForEachGroupWithIds(const Attributes& attributes, const std::string& vote_prefix, GroupVisitor visit) {
  ParallelLists nodes(attributes, "nodes_",
                      {"treeids", "nodeids", "modes", "featureids", "values", "values_as_tensor", "truenodeids",
                       "falsenodeids", "missing_value_tracks_true"});
  ParallelLists votes(attributes, vote_prefix, {"treeids", "nodeids", "ids", "weights", "weights_as_tensor"});
  Attributes group = attributes;
  std::optional<int64_t> previous;
  for (bool ends = false; !ends;) {
    const std::span first = nodes.first().Ahead(kFewestNodes);
    const int64_t last = first.size() < kFewestNodes ? INT64_MAX : first[kFewestNodes - 1];
    const size_t count = nodes.CountUpTo(last);
    const std::span ids = nodes.first().Ahead(count + 1);
    ends = ids.size() == count;
    const auto is_late = [&](int64_t tree) { return previous && tree <= *previous; };
    if ((!ends && count < kFewestNodes) || std::ranges::any_of(ids, is_late)) return false;
    previous = last;
    if (!nodes.Take(ends ? kAllThatAreLeft : count, group) ||
        !votes.Take(ends ? kAllThatAreLeft : votes.CountUpTo(last), group) || !Succeeds([&] { return visit(group); })) {
      return false;
    }
  }
  return true;
}

bool ForEachIndexedGroup(const Attributes& attributes, GroupVisitor visit) {
  ParallelLists nodes(attributes, "nodes_",
                      {"modes", "featureids", "splits", "truenodeids", "trueleafs", "falsenodeids", "falseleafs",
                       "missing_value_tracks_true"});
  ParallelLists leaves(attributes, "leaf_", {"weights", "targetids"});
  const std::vector<int64_t> roots = attributes.Ints("tree_roots");
  // These are small beside the nodes that each of them becomes.
  const std::vector<double> members =
      NumbersOf(onnx::WithListsDecoded(attributes, "membership_values"), "membership_values");
  std::span<const double> sets = members;
  Attributes group = attributes;
  auto root = roots.begin();
  do {
    const size_t first_node = nodes.first().taken();
    std::vector<int64_t> own;
    for (; root != roots.end() && CountedFrom(first_node, *root) < int64_t{kFewestNodes}; ++root) {
      own.push_back(CountedFrom(first_node, *root));
    }
    group.Set({"tree_roots", std::move(own)});
    const bool ends = root == roots.end();
    const auto take = [&] {
      if (!nodes.Take(ends ? kAllThatAreLeft : *root - first_node, group)) return false;
      const size_t leaf_count = RenumberChildren(group, first_node, leaves.first().taken());
      TakeSets(sets, group);
      return (ends || std::cmp_equal(nodes.first().taken(), *root)) &&
             leaves.Take(ends ? kAllThatAreLeft : leaf_count, group) && visit(group);
    };
    if (!Succeeds(take)) return false;
  } while (root != roots.end());
  return true;
}

}  // namespace ortolan
