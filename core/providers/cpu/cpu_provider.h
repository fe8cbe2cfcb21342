#pragma once

#include <string_view>

#include "runtime/provider.h"

namespace ortolan {

// Runs every operator's portable code, and has tuned forms of the heavy ones.
class CpuProvider final : public Provider {
 public:
  static constexpr std::string_view kName = "CPUExecutionProvider";

  std::string_view name() const override { return kName; }
  bool Claims(const Node& /*node*/) const override { return true; }
  void Prepare(Graph& graph, Sweeper& sweeper) const override;
};

}  // namespace ortolan
