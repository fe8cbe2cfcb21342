#include "passes/canonical/size_chains.h"

#include <algorithm>

#include "tensor/convert.h"

namespace ortolan {
namespace {

// Null unless the node has one output, whose contents and shape are known.
const Edge* FollowedOutput(const Node& node) {
  const Edge* edge = node.outputs.size() == 1 ? node.outputs.front() : nullptr;
  return edge != nullptr && edge->contents && edge->info.shape && ToShape(*edge->info.shape) ? edge : nullptr;
}

}  // namespace

bool SizeChains::IsStillValid(const Source& source, const Dim& symbol) {
  const std::optional<Dims>& shape = source.edge->info.shape;
  return !source.edge->readers().empty() && shape && source.axis < std::ssize(*shape) &&
         (*shape)[source.axis] == symbol;
}

void SizeChains::Note(Edge& edge) {
  if (!edge.info.shape) return;
  for (int64_t axis = 0; axis < std::ssize(*edge.info.shape); ++axis) {
    const Dim& dim = (*edge.info.shape)[axis];
    if (!dim.IsSymbol()) continue;
    Source& source = sources_.try_emplace(dim, Source{&edge, axis}).first->second;
    if (!IsStillValid(source, dim)) source = {&edge, axis};
  }
}

bool SizeChains::ReplaceByConstant(Patch& patch) {
  const Edge* output = FollowedOutput(patch.root());
  const std::optional<Shape> values = output != nullptr ? ToShape(*output->contents) : std::nullopt;
  if (!values) return false;
  Tensor constant(output->info.type, *ToShape(*output->info.shape));
  Convert(DataType::kInt64, values->data(), constant.type(), constant.raw(), constant.size());
  return patch.Replace(patch.Constant(std::move(constant)));
}

bool SizeChains::ReplaceBySizes(Patch& patch) const {
  const Edge* output = FollowedOutput(patch.root());
  if (output == nullptr || patch.root().op == "ortolan:Sizes") return false;
  Dims symbols;
  Wires inputs;
  std::vector<int64_t> axes, code;
  const auto number_of = [&](const Dim& symbol) -> std::optional<int64_t> {
    if (const Dim* seen = std::ranges::find(symbols, symbol); seen != symbols.end()) return seen - symbols.begin();
    const auto found = sources_.find(symbol);
    if (found == sources_.end() || !IsStillValid(found->second, symbol)) return std::nullopt;
    symbols.push_back(symbol);
    inputs.push_back(patch.Use(found->second.edge));
    axes.push_back(found->second.axis);
    return symbols.size() - 1;
  };
  if (!std::ranges::all_of(*output->contents, [&](const Dim& dim) { return Encode(dim, number_of, code); }))
    return false;
  const Shape shape = *ToShape(*output->info.shape);
  return patch.Replace(patch.Op("ortolan:Sizes", inputs,
                                {{"axes", axes}, {"code", code}, {"shape", shape}, {"type", output->info.type}}));
}

}  // namespace ortolan
