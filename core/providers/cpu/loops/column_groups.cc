#include "providers/cpu/loops/column_groups.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "ops/reduce/reduce.h"
#include "providers/cpu/loops/formula.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// On one row, a node costs as much as some 30 steps. So a node that computes more columns than this is better left.
constexpr int64_t kMostComputedColumns = 16;
// Loading lists the columns of each node in a group. This keeps that linear in the size of the model.
constexpr int64_t kMostListedColumns = 4096;

// The number of columns of a matrix, or 0 if the value is not known to be one.
int64_t WidthOf(const Edge* edge) {
  const std::optional<Dims>& shape = edge->info.shape;
  return shape && shape->size() == 2 && shape->back().known() ? shape->back().value() : 0;
}

bool IsFloatTable(const Edge* edge) { return edge->info.type == DataType::kFloat32 && WidthOf(edge) > 0; }
bool IsColumnAxis(int64_t axis) { return axis == 1 || axis == -1; }

bool JoinsColumns(const Node& node) {
  return node.op == "Concat" && IsColumnAxis(node.attributes.Int("axis")) &&
         std::ranges::all_of(node.inputs, IsFloatTable);
}

// The columns that a node picks from its first input. Empty for any other node, and where an index is out of range.
std::vector<int64_t> PickedColumns(const Node& node) {
  const bool gathers = node.op == "Gather" && IsColumnAxis(node.attributes.Int("axis", 0));
  if (!gathers && node.op != "ai.onnx.ml:ArrayFeatureExtractor") return {};
  if (!IsFloatTable(node.In(0)) || !node.In(1)->constant) return {};
  const int64_t width = WidthOf(node.In(0));
  std::vector<int64_t> columns = ToIntegers(node.In(1)->constant);
  for (int64_t& column : columns) {
    if (gathers && column < 0) column += width;
    if (column < 0 || column >= width) return {};
  }
  return columns;
}

// The operation by which a node combines the few columns of its input into one.
std::optional<ScalarOp> FoldOfColumns(const Node& node) {
  const Reduce* reduce = node.As<Reduce>();
  if (reduce == nullptr || reduce->finish != Reduction::kAsItIs || !IsFloatTable(node.In(0)) ||
      WidthOf(node.In(0)) > kMostComputedColumns || node.In(1) == nullptr || !node.In(1)->constant ||
      reduce->AxesOf(ToIntegers(node.In(1)->constant), 2) != Shape{1}) {
    return std::nullopt;
  }
  switch (reduce->fold) {
    case Fold::kSum: return ScalarOp::kAdd;
    case Fold::kProduct: return ScalarOp::kMultiply;
    case Fold::kMax: return ScalarOp::kMax;
    case Fold::kMin: return ScalarOp::kMin;
    default: return std::nullopt;
  }
}

// Whether a constant is the same for each row.
bool IsRowOfFloats(const Edge* edge) {
  const Tensor& x = edge->constant;
  return x && x.type() == DataType::kFloat32 && (x.rank() == 0 || x.size() == x.dim(-1));
}

// Whether an elementwise node makes each of a few columns from the same rows of other tables.
bool ComputesFewColumns(const Node& node) {
  const Edge* output = node.outputs[0];
  if (WidthOf(output) > kMostComputedColumns || !IsElementwise(node)) return false;
  bool reads_table = false;
  for (const Edge* input : node.inputs) {
    if (input == nullptr || IsRowOfFloats(input)) continue;
    if (WidthOf(input) == 0 || (*input->info.shape)[0] != (*output->info.shape)[0]) return false;
    reads_table = true;
  }
  return reads_table;
}

bool WorksOnColumns(const Node& node) {
  const int64_t width = WidthOf(node.outputs[0]);
  return width > 0 && width <= kMostListedColumns &&
         (JoinsColumns(node) || !PickedColumns(node).empty() || FoldOfColumns(node) || ComputesFewColumns(node));
}

// Adds a column to a list of moves, as part of the last one if it continues that.
void Extend(std::vector<ColumnLoop::Move>& moves, const ColumnLoop::Move& next) {
  ColumnLoop::Move* last = moves.empty() ? nullptr : &moves.back();
  if (last != nullptr && last->input == next.input && last->from + last->count == next.from &&
      last->to + last->count == next.to) {
    last->count += next.count;
  } else {
    moves.push_back(next);
  }
}

// Follows each column through the nodes of a group.
class ColumnTracer {
 public:
  explicit ColumnTracer(std::vector<Edge*>& inputs) : inputs_(inputs) {}

  void Trace(const Node& node) {
    std::vector<Column> columns;
    if (node.op == "Concat") {
      for (Edge* part : node.inputs) {
        for (int64_t i = 0; i < WidthOf(part); ++i) columns.push_back(ColumnOf(part, i));
      }
    } else if (const std::optional<ScalarOp> fold = FoldOfColumns(node)) {
      Column total = ColumnOf(node.In(0), 0);
      for (int64_t i = 1; i < WidthOf(node.In(0)); ++i) {
        const Term left = TermOf(total), right = TermOf(ColumnOf(node.In(0), i));
        total = {kComputed, builder_.Apply({*fold}, left, right)};
      }
      columns.push_back(total);
    } else if (const std::vector<int64_t> picked = PickedColumns(node); !picked.empty()) {
      for (const int64_t column : picked) columns.push_back(ColumnOf(node.In(0), column));
    } else {
      for (int64_t i = 0; i < WidthOf(node.outputs[0]); ++i) columns.push_back({kComputed, Compute(node, i)});
    }
    tables_[node.outputs[0]] = std::move(columns);
  }

  // `root` is a Concat. Its parts may be very wide, so those that come from outside are not listed.
  ColumnLoop Finish(const Node& root) {
    std::vector<ColumnLoop::Move> loads, passes, stores;
    int64_t loaded = 0, next = 0;
    for (const auto& [column, leaf] : leaf_of_) {
      Extend(loads, {column.input, column.index, loaded, 1});
      leaves_[leaf.second].column = loaded++;
    }
    std::vector<Term> results;
    std::unordered_set<Term> taken;
    for (Edge* part : root.inputs) {
      if (!tables_.contains(part)) {
        passes.push_back({ColumnOf(part, 0).input, 0, next, WidthOf(part)});
        next += WidthOf(part);
        continue;
      }
      for (const Column& column : tables_[part]) {
        if (column.input != kComputed) {
          Extend(passes, {column.input, column.index, next++, 1});
          continue;
        }
        Extend(stores, {0, loaded + std::ssize(results), next++, 1});
        const auto term = static_cast<Term>(column.index);
        results.push_back(taken.insert(term).second ? term : builder_.Apply({ScalarOp::kIdentity}, term));
      }
    }
    return {next, loaded, std::move(loads), std::move(passes), std::move(stores), leaves_, builder_.Finish(results)};
  }

 private:
  static constexpr size_t kComputed = SIZE_MAX;

  // A column of an input, or the term that computes one.
  struct Column {
    size_t input;
    int64_t index;

    auto operator<=>(const Column&) const = default;
  };

  Column ColumnOf(Edge* table, int64_t index) {
    if (const auto inside = tables_.find(table); inside != tables_.end()) return inside->second[index];
    const auto [entry, added] = input_of_.try_emplace(table, inputs_.size());
    if (added) inputs_.push_back(table);
    return {entry->second, index};
  }

  Term TermOf(const Column& column) {
    if (column.input == kComputed) return static_cast<Term>(column.index);
    if (!leaf_of_.contains(column)) {
      leaf_of_[column] = {builder_.Input(), leaves_.size()};
      leaves_.emplace_back();
    }
    return leaf_of_[column].first;
  }

  Term Compute(const Node& node, int64_t column) {
    const auto constant = [&](const Tensor& row) {
      leaves_.push_back({.constant = row.data<float>()[row.size() == 1 ? 0 : column]});
      return builder_.Input();
    };
    const auto value = [&](Edge* edge) {
      return IsRowOfFloats(edge) ? constant(edge->constant) : TermOf(ColumnOf(edge, WidthOf(edge) == 1 ? 0 : column));
    };
    return Spell(node, builder_, value, constant);
  }

  std::vector<Edge*>& inputs_;
  std::unordered_map<const Edge*, size_t> input_of_;
  std::unordered_map<const Edge*, std::vector<Column>> tables_;  // Those that the group makes.
  ExpressionBuilder builder_;
  std::vector<ColumnLoop::Leaf> leaves_;
  std::map<Column, std::pair<Term, size_t>> leaf_of_;  // The term and the number of each column that is loaded.
};

}  // namespace

std::list<Group> FindColumnGroups(Graph& graph, const Provider& cpu) {
  std::list<Group> groups;
  std::unordered_map<const Node*, Group*> group_of;
  const auto group_of_reader = [&](const Reader& reader) {
    const auto found = group_of.find(reader.node);
    return found != group_of.end() ? found->second : nullptr;
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!IsPlainNodeOf(cpu, *node) || !node->Wants(0)) continue;
    const std::list<Reader>& readers = node->outputs[0]->readers();
    Group* group = group_of_reader(readers.front());
    const auto is_inside = [&](const Reader& reader) { return group_of_reader(reader) == group; };
    if (group == nullptr || !std::ranges::all_of(readers, is_inside) || !WorksOnColumns(*node)) {
      if (!JoinsColumns(*node)) continue;
      group = &groups.emplace_back();
    }
    group->push_back(&*node);
    group_of[&*node] = group;
  }
  // The loop takes about as long to start as two nodes.
  groups.remove_if([](const Group& group) { return group.size() < 3; });
  for (Group& group : groups) std::ranges::reverse(group);
  return groups;
}

ColumnLoop ColumnLoopOf(const Group& group, std::vector<Edge*>& inputs) {
  ColumnTracer tracer(inputs);
  for (const Node* node : std::span(group).first(group.size() - 1)) tracer.Trace(*node);
  return tracer.Finish(*group.back());
}

}  // namespace ortolan
