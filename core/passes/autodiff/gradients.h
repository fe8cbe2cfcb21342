#pragma once

#include "base/threads/context.h"
#include "graph/graph.h"

namespace ortolan {

constexpr std::string_view kGradient = "ai.onnx.preview.training:Gradient";
constexpr Declaration kExpandsGradients = {
    .matches = kGradient,
    .makes =
        "Add Cast CastLike Concat Cos Div Einsum Equal Erf Exp Expand Flatten Gemm Greater Log MatMul Mul Neg NonZero "
        "Not Pow ReduceSum Relu Reshape Shape Sigmoid Sign Sin Size Sub Tanh Transpose Where"};

// Replaces each Gradient node by the nodes that compute it, in reverse mode. It works on the graph as the file has it:
// a sweep would fold the weights away that the gradient is taken by.
void ExpandGradients(Graph& graph, const Context& context);

}  // namespace ortolan
