#pragma once

// The standard's two ways to write trees as attributes. Both readers check every index.

#include <cstdint>
#include <string>

#include "graph/attributes.h"
#include "kernels/trees/trees.h"

namespace ortolan {

// Of TreeEnsembleClassifier and TreeEnsembleRegressor, whose votes are in "class_*" and "target_*".
Trees ReadTreesWithIds(const Attributes& attributes, const std::string& vote_prefix, int64_t targets);

// In TreeEnsemble's "nodes_modes", a test for the members of a set.
inline constexpr uint8_t kMemberMode = 6;

// Of TreeEnsemble.
Trees ReadIndexedTrees(const Attributes& attributes);

}  // namespace ortolan
