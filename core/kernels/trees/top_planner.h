#pragma once

#include "base/cpu/cpu.h"
#include "kernels/trees/forest_tops.h"
#include "kernels/trees/path_planner.h"

namespace ortolan {

// Adds the arrays of the TreeTops that lead into these paths to `sections`.
TreeTops::Layout PlanTops(const PathPlanner& paths, Isa isa, Sections& sections);

}  // namespace ortolan
