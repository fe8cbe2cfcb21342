#pragma once

#include <string>
#include <vector>

#include "onnx/writer.h"
#include "ortolan/ortolan.h"

namespace ortolan {

// y = Neg(first(x)) and same = x, where x is float32[rows, 2].
inline std::string TwoStepModel(const std::string& first, const Attributes& attributes = {}) {
  Graph graph;
  Edge* x = graph.inputs.emplace_back(graph.AddEdge("x"));
  Edge *middle = graph.AddEdge("middle"), *y = graph.AddEdge("y"), *same = graph.AddEdge("same");
  graph.Insert(graph.nodes.end(),
               {.op = first, .opset = 21, .attributes = attributes, .inputs = {x}, .outputs = {middle}});
  graph.Insert(graph.nodes.end(), {.op = "Neg", .opset = 21, .inputs = {middle}, .outputs = {y}});
  graph.Insert(graph.nodes.end(), {.op = "Identity", .opset = 21, .inputs = {x}, .outputs = {same}});
  graph.AddOutput(y);
  graph.AddOutput(same);
  const DeclaredType rows = {DeclaredType::kTensor, DataType::kFloat32, {{{.name = "rows"}, {2}}}};
  return WriteModel({{{"x", rows}}, {{"y"}, {"same"}}}, graph);
}

inline InferenceSession OpenModel(const std::string& model, const LoadOptions& options = {}) {
  return {Environment(), std::as_bytes(std::span(model)), options};
}

using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

inline Floats FloatsOf(const Array& array) { return {array.elements<float>().begin(), array.elements<float>().end()}; }

}  // namespace ortolan
