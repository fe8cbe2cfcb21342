#pragma once

#include <list>
#include <vector>

#include "providers/cpu/loops/column_loop.h"
#include "providers/cpu/loops/groups.h"

namespace ortolan {

// Each group ends in a Concat of the columns of float32 tables. Its other nodes pick columns, or compute a few, and
// nothing outside it reads them.
std::list<Group> FindColumnGroups(Graph& graph, const Provider& cpu);

// The loop that does what such a group does. Appends its inputs to the list.
ColumnLoop ColumnLoopOf(const Group& group, std::vector<Edge*>& inputs);

}  // namespace ortolan
