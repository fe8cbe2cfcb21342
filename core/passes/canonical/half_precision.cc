#include "passes/canonical/half_precision.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "kernels/gemm/storage.h"
#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "passes/engine/inference.h"
#include "passes/engine/pattern.h"

namespace ortolan {
namespace {

bool IsHalf(const Edge* edge) { return edge != nullptr && IsHalfFloat(edge->info.type); }

Halves HalvesOf(const Node& node) {
  const Traits& traits = node.record->traits;
  if (traits.halves == Halves::kMoves && node.attributes.String("reduction", "none") != "none")
    return Halves::kComputes;
  if (traits.halves != Halves::kComputes) return traits.halves;
  return traits.view ? Halves::kMoves : traits.dynamic ? Halves::kAsDeclared : Halves::kComputes;
}

bool IsInnerCast(const Node& node) { return node.op == "Cast" && node.outputs.front()->inner_cast; }

// A node with an unknown type is left alone, since it is unclear what to widen and what to round to.
bool HasKnownTypes(const Node& node) {
  const auto is_unknown = [](const Edge* edge) {
    return edge != nullptr && !edge->readers().empty() && edge->info.type == DataType::kUnknown;
  };
  return std::ranges::none_of(node.inputs, is_unknown) && std::ranges::none_of(node.outputs, is_unknown);
}

// Whether a value is a view of all of another, which is then the cheaper one to widen, and hides no pattern.
bool IsWholeView(const Edge& edge) {
  const Node* node = edge.producer();
  return node != nullptr && node->record->traits.view && HalvesOf(*node) == Halves::kMoves &&
         node->outputs.size() == 1 && node->op != "Slice" && IsHalf(node->In(0));
}

// Every edge of the model keeps its type. A node that now computes in float32 gets a new output edge, and a conversion
// after it makes the old one, for as long as anything reads that. Nodes that lose their readers stay until the
// next sweep, since a later node may need the values behind them.
class HalfWidener {
 public:
  HalfWidener(Graph& graph, const Context& context)
      : graph_(graph), context_(context), graph_outputs_(graph.outputs().begin(), graph.outputs().end()) {}

  bool Run() {
    for (const Node& node : graph_.nodes) {
      if (HalvesOf(node) != Halves::kComputes) continue;
      std::ranges::copy_if(node.inputs, std::inserter(operands_, operands_.end()), IsHalf);
    }
    for (auto next = graph_.nodes.begin(); next != graph_.nodes.end();) {
      Node& node = *next++;
      context_.CheckStop();
      try {
        Visit(node);
      } catch (...) {
        RethrowWithContext(node.label);
      }
    }
    return changed_;
  }

 private:
  void Visit(Node& node) {
    for (const Body& body : node.bodies) changed_ |= WidenHalves(*body.graph, context_);
    if (std::ranges::none_of(node.inputs, IsHalf) && std::ranges::none_of(node.outputs, IsHalf)) return;
    const Halves halves = HalvesOf(node);
    if (halves == Halves::kAsDeclared || node.fallback != nullptr || !HasKnownTypes(node)) return;
    if (ReadsOnlyConstants(node)) from_constants_.insert(node.outputs.begin(), node.outputs.end());

    const bool gives_halves = std::ranges::any_of(node.outputs, IsHalf);
    if (IsInnerCast(node) && gives_halves) return TakeAsRounding(node);
    if (halves == Halves::kMoves && gives_halves && MovesNarrow(node)) return;
    if (halves == Halves::kReduces && ReducesNarrow(node)) {
      node.attributes.Set({"ortolan_widens", 1});
      Bind(node, *node.record);
    } else {
      WidenInputs(node, (node.op == "Cast" && !IsInnerCast(node)) || (halves == Halves::kMoves && !gives_halves));
    }
    WidenOutputs(node);
  }

  // A node that takes any type, as Cast and Shape do, gets each value in the form in which it was made.
  void WidenInputs(Node& node, bool takes_any_type) {
    const uint32_t narrow = NarrowInputs(node);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      Edge* edge = node.inputs[input];
      const bool stays = (input < 32 && (narrow >> input & 1) != 0) || (takes_any_type && !IsRounding(edge));
      if (stays || !IsHalf(edge)) continue;
      graph_.Redirect({&node, input}, *Unrounded(edge, node));
      changed_ = true;
    }
  }

  // Whether a value is only the rounded form of one that has been computed in float32.
  static bool IsRounding(const Edge* edge) {
    return IsHalf(edge) && edge->producer() != nullptr && edge->producer()->record == &ConvertOperator();
  }

  bool IsFromConstants(const Edge* edge) const { return edge->constant || from_constants_.contains(edge); }

  bool ReadsOnlyConstants(const Node& node) const {
    return std::ranges::all_of(node.inputs, [&](const Edge* edge) { return edge == nullptr || IsFromConstants(edge); });
  }

  // Whether a node that only moves data can stay in 16 bits: its inputs are stored in 16 bits, or it appends to a cache
  // that is an output of the graph.
  bool MovesNarrow(const Node& node) const {
    const auto is_stored = [&](const Edge* edge) {
      return IsHalf(edge) && !IsRounding(edge) && !IsFromConstants(edge);
    };
    return std::ranges::none_of(node.inputs, IsRounding) ||
           (graph_outputs_.contains(node.outputs.front()) && std::ranges::any_of(node.inputs, is_stored));
  }

  // Whether a reduction should read its input in 16 bits, which saves a float32 copy. It should not if arithmetic needs
  // that copy anyway, because the two may then be fused.
  bool ReducesNarrow(const Node& node) const {
    const Edge* x = node.In(0);
    return !IsRounding(x) && MadeBy(x, "Cast") == nullptr && !operands_.contains(x);
  }

  // The inputs that may stay in 16 bits. They must have one type, so all are widened if one is float32 already.
  static uint32_t NarrowInputs(const Node& node) {
    const uint32_t narrow = node.record->traits.narrow;
    for (size_t input = 0; input < 32; ++input) {
      if ((narrow >> input & 1) != 0 && IsRounding(node.In(input))) return 0;
    }
    return narrow;
  }

  void TakeAsRounding(Node& cast) {
    cast.op = ConvertOperator().name;
    Bind(cast, ConvertOperator());
    widened_[cast.outputs.front()] = cast.In(0);
  }

  void WidenOutputs(Node& node) {
    if (node.op == "DequantizeLinear" && IsHalf(node.outputs.front())) {
      node.attributes.Set({"output_dtype", DataType::kFloat32});
      Bind(node, *node.record);
    }
    std::vector<ValueInfo> declared;
    for (const Edge* edge : node.outputs) declared.push_back(edge != nullptr ? edge->info : ValueInfo());
    InferOutputs(node);
    std::vector<Edge*> outputs = node.outputs.vector();
    for (size_t output = 0; output < declared.size(); ++output) {
      Edge* narrow = node.outputs[output];
      if (!IsHalfFloat(declared[output].type) || IsHalf(narrow)) continue;
      Edge* wide = outputs[output] = widened_[narrow] = NewWideEdge(*narrow);
      narrow->info.type = declared[output].type;
      if (!narrow->name.empty()) narrow->name += " (rounded)";
      InsertConversion(ConvertOperator(), wide, narrow, node, std::next(node.place));
      changed_ = true;
    }
    Graph::SetOutputs(node, std::move(outputs));
  }

  Edge* Unrounded(Edge* edge, Node& reader) {
    const Node* cast = MadeBy(edge, "Cast");
    if (cast == nullptr || IsFromConstants(cast->In(0))) return Widened(edge, reader);
    if (cast->In(0)->info.type == DataType::kFloat32) return cast->In(0);
    Edge*& wide = uncast_[edge];
    if (wide == nullptr) {
      wide = NewWideEdge(*edge);
      Node& copy = *graph_.InsertCopy(reader.place, *cast, cast->inputs.vector(), {wide});
      copy.attributes.Set({"to", DataType::kFloat32});
      Bind(copy, *copy.record);
    }
    return wide;
  }

  Edge* Widened(Edge* edge, Node& reader) {
    std::vector<const Node*> views;
    for (; !widened_.contains(edge) && IsWholeView(*edge); edge = edge->producer()->In(0))
      views.push_back(edge->producer());
    Edge* wide = WidenedAtSource(edge, reader);
    for (; !views.empty(); views.pop_back()) {
      const Node& view = *views.back();
      std::vector<Edge*> inputs = view.inputs.vector();
      inputs.front() = wide;
      wide = widened_[view.outputs.front()] = NewWideEdge(*view.outputs.front());
      graph_.InsertCopy(reader.place, view, std::move(inputs), {wide});
    }
    return wide;
  }

  Edge* WidenedAtSource(Edge* edge, Node& reader) {
    const bool stays_narrow = HoldsWeights(*edge, reader);
    if (!stays_narrow && widened_.contains(edge)) return widened_.at(edge);
    Edge* wide = NewWideEdge(*edge);
    // Each reader widens weights for itself, so that no wide copy lives from one to the next.
    if (!stays_narrow) widened_[edge] = wide;
    if (edge->unrounded) {
      wide->SetConstant(Tensor::Scalar(*edge->unrounded));
    } else if (edge->constant && edge->constant.size() < kFewestNarrowWeights) {
      wide->SetConstant(Converted(context_, edge->constant, DataType::kFloat32));
      wide->rounded_to = edge->info.type;
    } else {
      wide->name.clear();  // Tools compare the named results of steps, and this is none of the model's.
      InsertConversion(stays_narrow ? WidenWeightsOperator() : ConvertOperator(), edge, wide, reader, reader.place);
    }
    return wide;
  }

  // Whether a constant is a large matrix that should stay in 16 bits. Biases, the scales of quantised weights and the
  // inputs of other constants are better folded.
  bool HoldsWeights(const Edge& edge, const Node& reader) const {
    return edge.constant && edge.constant.size() >= kFewestNarrowWeights && edge.constant.rank() >= 2 &&
           !from_constants_.contains(reader.outputs.front()) && reader.op != "com.microsoft:MatMulNBits";
  }

  Edge* NewWideEdge(const Edge& narrow) {
    Edge* wide = graph_.AddEdge(narrow.name);
    wide->info = {DataType::kFloat32, narrow.info.shape};
    return wide;
  }

  void InsertConversion(const Operator& record, Edge* from, Edge* to, const Node& cause, Graph::Place before) {
    Bind(*graph_.Insert(before, {.op = std::string(record.name),
                                 .label = cause.label,
                                 .attributes = {{"to", to->info.type}},
                                 .inputs = {from},
                                 .outputs = {to}}),
         record);
  }

  Graph& graph_;
  const Context& context_;
  const std::unordered_set<const Edge*> graph_outputs_;
  std::unordered_set<const Edge*> operands_;  // The 16-bit values that arithmetic reads.
  std::unordered_set<const Edge*> from_constants_;
  std::unordered_map<const Edge*, Edge*> widened_;  // The float32 form of each 16-bit value that has one so far.
  std::unordered_map<const Edge*, Edge*> uncast_;   // For the result of a Cast, its input in float32.
  bool changed_ = false;
};

}  // namespace

bool ComputesHalves(const Node& node) {
  if (IsInnerCast(node)) return true;
  return std::ranges::any_of(node.inputs, IsHalf) && std::ranges::any_of(node.outputs, IsHalf) &&
         (HalvesOf(node) == Halves::kComputes || HalvesOf(node) == Halves::kReduces);
}

bool WidenHalves(Graph& graph, const Context& context) { return HalfWidener(graph, context).Run(); }

}  // namespace ortolan
