#include "runtime/provider.h"

#include <algorithm>

#include "base/error.h"

namespace ortolan {

void Partition(Graph& graph, std::span<const std::unique_ptr<Provider>> providers) {
  for (Node& node : graph.nodes) {
    const auto taker = std::ranges::find_if(providers, [&](const auto& provider) { return provider->Claims(node); });
    if (taker == providers.end()) Fail(ErrorCode::kNotImplemented, "{}: no provider can run it", node.label);
    node.provider = taker->get();
    for (const Body& body : node.bodies) Partition(*body.graph, providers);
  }
}

}  // namespace ortolan
