// What the passes learn from the mathematical operators at load.

#include <doctest/doctest.h>

#include <cmath>
#include <vector>

#include "graph/shapes.h"
#include "ops/common/registry.h"
#include "ops/math/scalar_step.h"

namespace ortolan::testing {
namespace {

using enum DataType;

Node Bound(const char* op, Attributes attributes = {}, std::vector<Edge*> inputs = {}) {
  Node node{.op = op, .attributes = std::move(attributes), .inputs = std::move(inputs)};
  node.record = Registry().Find(op);
  node.operation = node.record->make(*node.record, node.attributes);
  return node;
}

// Each input is a vector of int64, but for the condition of Where.
std::optional<Dims> Propagated(const Node& node, const std::vector<Dims>& contents) {
  std::vector<ValueInfo> infos(contents.size());
  std::vector<Shapes::Input> inputs;
  for (size_t i = 0; i < contents.size(); ++i) {
    infos[i] = {node.op == "Where" && i == 0 ? kBool : kInt64, Dims{std::ssize(contents[i])}};
    inputs.push_back({&infos[i], &contents[i]});
  }
  Shapes::Output outputs[1];
  Shapes io(inputs, outputs, &node);
  node.operation->Infer(io);
  node.operation->Propagate(io);
  return outputs[0].contents;
}

TEST_CASE("activations are recognised with their parameters") {
  const ScalarFunction swish = ActivationOf(Bound("Swish", {{"alpha", 2.0F}})).value();
  CHECK((swish.op == ScalarOp::kSwish && swish.alpha == 2));
  CHECK(ActivationOf(Bound("Gelu", {{"approximate", "tanh"}})).value().op == ScalarOp::kGeluTanh);
  CHECK(!ActivationOf(Bound("Elu")));
  CHECK(!ActivationOf(Bound("Add")));

  Edge x, six;
  CHECK(!ActivationOf(Bound("Clip", {}, {&x, nullptr, &six})));
  six.SetConstant(Tensor::Scalar(6.0F));
  const ScalarFunction clip = ActivationOf(Bound("Clip", {}, {&x, nullptr, &six})).value();
  CHECK((clip.op == ScalarOp::kClip && clip.alpha == -INFINITY && clip.beta == 6));
}

TEST_CASE("arithmetic on sizes gives expressions") {
  const Dim n = Dim::UnknownSize();
  CHECK((Propagated(Bound("Mul"), {{n, 3}, {4}}) == Dims{4 * n, 12}));
  CHECK((Propagated(Bound("Div"), {{4 * n}, {2}}) == Dims{2 * n}));
  CHECK((Propagated(Bound("Mod"), {{4 * n + 1}, {2}}) == Dims{1}));
  CHECK((Propagated(Bound("Neg"), {{n}}) == Dims{0 - n}));
  CHECK((Propagated(Bound("Max"), {{n}, {0}}) == Dims{n}));
  CHECK((Propagated(Bound("ReduceProd"), {{n, 2, 3}}) == Dims{6 * n}));
  CHECK((Propagated(Bound("Equal"), {{n, -1}, {-1}}) == Dims{0, 1}));
  CHECK((Propagated(Bound("Where"), {{0, 1}, {1}, {n, -1}}) == Dims{n, 1}));
  CHECK((Propagated(Bound("Cast", {{"to", kInt32}}), {{5}}) == Dims{5}));
}

TEST_CASE("nothing is claimed that a run might contradict") {
  const Dim n = Dim::UnknownSize();
  CHECK(!Propagated(Bound("Div"), {{n - 1}, {2}}));
  CHECK(!Propagated(Bound("Div"), {{n}, {0}}));
  CHECK(!Propagated(Bound("Equal"), {{n}, {1}}));
  CHECK(!Propagated(Bound("Add"), {{n + 1}, {INT64_MAX}}));
  CHECK(!Propagated(Bound("Cast", {{"to", kInt32}}), {{n}}));
  CHECK(!Propagated(Bound("Cast", {{"to", kInt32}}), {{int64_t{1} << 40}}));
}

}  // namespace
}  // namespace ortolan::testing
