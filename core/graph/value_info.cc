#include "graph/value_info.h"

#include "base/format.h"

namespace ortolan {

void Print(std::string& out, const ValueInfo& info) {
  Print(out, info.type);
  if (info.shape) Print(out, *info.shape);
}

}  // namespace ortolan
