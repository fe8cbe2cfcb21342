#include "passes/engine/inference.h"

#include "base/error.h"
#include "graph/shapes.h"

namespace ortolan {
namespace {

void CheckCount(size_t count, Arity arity, std::string_view what) {
  Require(count >= arity.least, "needs at least {} {}, but has {}", arity.least, what, count);
  Require(count <= arity.most, "takes at most {} {}, but has {}", arity.most, what, count);
}

void CheckShape(const Dims& shape) {
  Shape known;
  for (const Dim& dim : shape) known.push_back(dim.known() ? dim.value() : 1);
  ElementCount(known);
}

bool Fits(const Dims& contents, const ValueInfo& info) {
  return info.shape && Product(*info.shape) == std::ssize(contents) &&
         (info.type == DataType::kInt64 || info.type == DataType::kInt32 || info.type == DataType::kBool);
}

// What is inferred for a guarded node must hold whichever way it runs, and the fallback is the more general.
void InferThroughFallback(const Node& node) {
  const Graph& fallback = *node.fallback;
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    if (node.inputs[input] == nullptr) continue;
    fallback.inputs[input]->info = node.inputs[input]->info;
    fallback.inputs[input]->contents = node.inputs[input]->contents;
  }
  for (const Node& inner : fallback.nodes) InferOutputs(inner);
  node.outputs.front()->info = fallback.outputs().front()->info;
}

}  // namespace

void Bind(Node& node, const Operator& record) {
  if (record.make == nullptr) Fail(ErrorCode::kNotImplemented, "this form of the operator is not implemented");
  // Inputs and outputs that are left out at the end do not count.
  std::vector<Edge*> inputs = node.inputs.vector(), outputs = node.outputs.vector();
  size_t count = node.InputCount();
  while (count > 0 && inputs[count - 1] == nullptr) --count;
  inputs.erase(inputs.begin() + static_cast<ptrdiff_t>(count), inputs.end() - static_cast<ptrdiff_t>(node.captures));
  while (outputs.size() > record.traits.outputs.least && outputs.back() == nullptr) outputs.pop_back();
  Graph::SetInputs(node, std::move(inputs));
  Graph::SetOutputs(node, std::move(outputs));
  CheckCount(node.InputCount(), record.traits.inputs, "inputs");
  CheckCount(node.outputs.size(), record.traits.outputs, "outputs");
  for (size_t input = 0; input < record.traits.inputs.least; ++input) {
    Require(node.In(input) != nullptr, "input {} is missing", input);
  }
  node.operation = record.make(record, node.attributes);
  node.record = &record;
}

void InferOutputs(const Node& node) {
  for (Edge* edge : node.outputs) {
    if (edge == nullptr) continue;
    edge->info = {};
    edge->contents.reset();
  }
  if (node.fallback != nullptr) return InferThroughFallback(node);

  SmallVector<Shapes::Input> inputs(node.InputCount());
  for (size_t input = 0; input < inputs.size(); ++input) {
    const Edge* edge = node.In(input);
    if (edge == nullptr) continue;
    inputs[input] = {&edge->info, edge->contents ? &*edge->contents : nullptr,
                     edge->constant ? &edge->constant : nullptr};
  }
  SmallVector<Shapes::Output, 1> outputs(node.outputs.size());
  for (size_t output = 0; output < outputs.size(); ++output) outputs[output].wanted = node.Wants(output);

  Shapes io(inputs, outputs, &node);
  bool inferred = false;
  try {
    node.operation->Infer(io);
    inferred = true;
    node.operation->Propagate(io);
  } catch (const Shapes::Deferred&) {  // NOLINT(bugprone-empty-catch): what the rule has set so far stands.
  } catch (const Error&) {
    // Arithmetic that fails on contents, by overflowing say, may be fine on tensors.
    if (!inferred) throw;
  }

  for (size_t output = 0; output < outputs.size(); ++output) {
    Shapes::Output& result = outputs[output];
    if (!result.wanted) continue;
    if (result.info.shape) CheckShape(*result.info.shape);
    if (result.contents && Fits(*result.contents, result.info))
      node.outputs[output]->contents = std::move(result.contents);
    node.outputs[output]->info = std::move(result.info);
  }
}

}  // namespace ortolan
