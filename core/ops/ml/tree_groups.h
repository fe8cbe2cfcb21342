#pragma once

// Cuts the lists of a forest into groups of whole trees, so that a load needs only one group in memory.
//
// Each function gives `visit` the attributes of one group after another, as if that were the whole forest. It returns
// false as soon as `visit` does or throws, or the lists turn out not to go tree by tree. They must then be read whole.

#include <string>

#include "graph/attributes.h"
#include "ortolan/function_ref.h"

namespace ortolan {

using GroupVisitor = FunctionRef<bool(const Attributes& group)>;

// For ReadTreesWithIds.
bool ForEachGroupWithIds(const Attributes& attributes, const std::string& vote_prefix, GroupVisitor visit);

// For ReadIndexedTrees. Each tree's nodes must start with its root, and its leaves follow those of the tree before.
bool ForEachIndexedGroup(const Attributes& attributes, GroupVisitor visit);

}  // namespace ortolan
