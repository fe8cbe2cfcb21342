#pragma once

// The standard's two ways to write trees as attributes. Both readers check every index, and never hold a whole list.

#include <cstdint>
#include <string>

#include "graph/attributes.h"
#include "kernels/trees/trees.h"

namespace ortolan {

// Of TreeEnsembleClassifier and TreeEnsembleRegressor, whose votes are in "class_*" and "target_*".
Trees ReadTreesWithIds(const Attributes& attributes, const std::string& vote_prefix, int64_t targets);

// Of TreeEnsemble.
Trees ReadIndexedTrees(const Attributes& attributes);

}  // namespace ortolan
