#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/patch.h"

namespace ortolan {

// Records the fusions that a load makes, and the near misses.
class FusionLog {
 public:
  struct Entry {
    std::string_view fusion;
    std::string node;                   // The label of the last node involved.
    std::vector<std::string> replaced;  // The operators that are gone, if it was made.
    std::string reason;                 // Why it was refused, if it was.
  };

  virtual ~FusionLog() = default;

  virtual void Add(Entry entry) = 0;
  // Does what Patch::Apply does, and adds an entry if that succeeds.
  virtual std::optional<Graph::Place> Apply(std::string_view fusion, Patch& patch, Graph& graph) = 0;
};

}  // namespace ortolan
