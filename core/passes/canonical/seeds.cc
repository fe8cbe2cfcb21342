#include "passes/canonical/seeds.h"

#include "ops/random/generator.h"

namespace ortolan {
namespace {

bool DrawsSamples(const Node& node) {
  return node.op == "RandomUniform" || node.op == "RandomUniformLike" || node.op == "RandomNormal" ||
         node.op == "RandomNormalLike" || node.op == "Bernoulli" || node.op == "Multinomial";
}

void SeedFrom(const RandomStream& seeds, Graph& graph, uint64_t& seeded) {
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) SeedFrom(seeds, *body.graph, seeded);
    if (!DrawsSamples(node) || node.attributes.Has("seed")) continue;
    // The attribute is a float, which holds 24 bits.
    node.attributes.Set({"seed", static_cast<float>(seeds.Bits(seeded++) >> 40)});
  }
}

}  // namespace

void SeedRandomNodes(Graph& graph) {
  uint64_t seeded = 0;
  if (const std::optional<int64_t> seed = ProcessSeed()) SeedFrom(RandomStream(*seed), graph, seeded);
}

}  // namespace ortolan
