#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/memory/page_allocator.h"
#include "ops/ml/list_reader.h"

namespace ortolan {

// Finds the nodes of a forest by the ids of their tree and their own, which may be any numbers in any order.
class NodeFinder {
 public:
  // Makes room for a node for each item.
  explicit NodeFinder(ListReader<int64_t> tree_ids);
  NodeFinder(const NodeFinder&) = delete;
  NodeFinder& operator=(const NodeFinder&) = delete;
  ~NodeFinder();

  size_t size() const { return entries_.size(); }

  void Add(int64_t tree, int64_t id, uint32_t node);
  // Ends the adding, and returns the node that came first in each tree, in the order of the trees' ids.
  std::vector<uint32_t> Finish();
  uint32_t Find(int64_t tree, int64_t id);

 private:
  struct Entry {
    int64_t id;
    uint32_t node;
  };
  // The entries of a tree.
  struct Range {
    uint32_t begin = 0, end = 0, size = 0;
  };

  Range& RangeOf(int64_t tree);

  std::map<int64_t, Range> trees_;
  std::map<int64_t, Range>::iterator last_ = trees_.end();
  PageVector<Entry> entries_;
};

}  // namespace ortolan
