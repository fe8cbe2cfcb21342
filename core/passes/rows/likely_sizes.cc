#include "passes/rows/likely_sizes.h"

#include <algorithm>

#include "base/error.h"
#include "ops/rows/row_moves.h"

namespace ortolan {
namespace {

// Small enough for any table of positions, and without a common factor.
constexpr int64_t kSampleSizes[] = {3, 5, 7, 11}, kSampleOfPlannedSize = 13;

bool IsProved(const SizeRelation& relation) {
  try {
    const Dim left = Product(relation.left), right = Product(relation.right);
    return left == (relation.multiple ? FloorDivide(left, right) * right : right);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

LikelySizes::LikelySizes(const Graph& graph) {
  const auto note = [&](Edge* edge) {
    for (size_t axis = 0; edge != nullptr && edge->info.shape && axis < edge->info.shape->size(); ++axis) {
      const Dim& size = (*edge->info.shape)[axis];
      if (size.IsSymbol()) sources_.try_emplace(size, Source{edge, static_cast<int64_t>(axis)});
    }
  };
  std::ranges::for_each(graph.inputs, note);
  for (const Node& node : graph.nodes) std::ranges::for_each(node.outputs, note);
}

std::optional<int64_t> LikelySizes::Number(const Dim& symbol, Dims& symbols) const {
  if (!sources_.contains(symbol)) return std::nullopt;
  const int64_t place = std::ranges::find(symbols, symbol) - symbols.begin();
  if (place == std::ssize(symbols)) symbols.push_back(symbol);
  return place;
}

bool LikelySizes::Assume(const SizeRelation& relation, Assumptions& assumed) const {
  if (relation.left == relation.right || IsProved(relation)) return true;
  Dims symbols;
  std::vector<int64_t> code;
  if (!Encode(relation, [&](const Dim& symbol) { return Number(symbol, symbols); }, code)) return false;
  for (Dim& symbol : symbols) {
    const auto [edge, axis] = sources_.at(symbol);
    const bool is_planned = edge->producer() != nullptr && GivesPlannedRows(edge->producer()->record);
    symbol = is_planned ? kSampleOfPlannedSize : kSampleSizes[axis % std::ssize(kSampleSizes)];
  }
  if (!RelationsHold(code, symbols)) return false;
  assumed.push_back(relation);
  return true;
}

bool LikelySizes::Introduces(const Edge& edge) const {
  return edge.info.shape && std::ranges::any_of(*edge.info.shape, [&](const Dim& size) {
           const auto found = size.IsSymbol() ? sources_.find(size) : sources_.end();
           return found != sources_.end() && found->second.edge == &edge;
         });
}

std::optional<LikelySizes::Check> LikelySizes::CheckOf(const Dim& batch, const Dim& tokens, Assumptions assumed) const {
  assumed.push_back({{batch}, {batch}});  // Neither may be zero.
  assumed.push_back({{tokens}, {tokens}});
  Dims symbols;
  const auto number_of = [&](const Dim& symbol) { return Number(symbol, symbols); };
  std::vector<int64_t> axes, sizes, relations;
  if (!Encode(batch, number_of, sizes) || !Encode(tokens, number_of, sizes)) return std::nullopt;
  for (const SizeRelation& relation : assumed) {
    std::vector<int64_t> code;
    if (!Encode(relation, number_of, code)) return std::nullopt;
    // All layers assume the same.
    const auto is_same = [&](const SizeRelation& other) {
      return other.left == relation.left && other.right == relation.right && other.multiple == relation.multiple;
    };
    if (&*std::ranges::find_if(assumed, is_same) == &relation)
      relations.insert(relations.end(), code.begin(), code.end());
  }
  std::vector<Edge*> inputs;
  for (const Dim& symbol : symbols) {
    inputs.push_back(sources_.at(symbol).edge);
    axes.push_back(sources_.at(symbol).axis);
  }
  return Check{CheckSizes(std::move(axes), std::move(sizes), std::move(relations)), std::move(inputs)};
}

}  // namespace ortolan
