#include <doctest/doctest.h>

#include <algorithm>

#include "session_models.h"

namespace ortolan {
namespace {

// Multiplies by its attribute `factor`. Its shape rule says that the output is like the input.
class ScaleKernel : public CustomKernel {
 public:
  explicit ScaleKernel(const NodeInfo& node) : factor_(std::get<float>(node.attributes.at("factor"))) {}

  std::vector<DeclaredType> InferTypes(std::span<const DeclaredType> inputs) const override { return {inputs[0]}; }

  void Run(KernelCall& call) const override {
    const std::span x = call.inputs()[0].elements<float>();
    const std::span y = call.AllocateOutput(0, DataType::kFloat32, call.inputs()[0].dims()).mutable_elements<float>();
    call.ParallelFor(std::ssize(x), /*cycles_per_item=*/1e5, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) y[i] = factor_ * x[i];
    });
  }

 private:
  float factor_;
};

class LambdaKernel final : public ScaleKernel {
 public:
  LambdaKernel(const NodeInfo& node, std::function<void(KernelCall&)> run, bool has_rule)
      : ScaleKernel(node), run_(std::move(run)), has_rule_(has_rule) {}

  std::vector<DeclaredType> InferTypes(std::span<const DeclaredType> inputs) const override {
    return has_rule_ ? ScaleKernel::InferTypes(inputs) : std::vector<DeclaredType>();
  }
  void Run(KernelCall& call) const override { run_(call); }

 private:
  std::function<void(KernelCall&)> run_;
  bool has_rule_;
};

InferenceSession WithOperator(const KernelFactory& factory) {
  return OpenModel(TwoStepModel("Scale", {{"factor", 3.0F}}), {.threads = 2, .custom_operators = {{"Scale", factory}}});
}

InferenceSession WithKernel(const std::function<void(KernelCall&)>& run, bool has_rule = false) {
  return WithOperator([=](const NodeInfo& node) { return std::make_unique<LambdaKernel>(node, run, has_rule); });
}

Array RunOn(const InferenceSession& session, const Floats& x) {
  return session.Run({{"x", Array::View(x, {std::ssize(x) / 2, 2})}}).at("y");
}

TEST_CASE("a kernel is made once for its node, and its shape rule reaches the model's outputs") {
  std::vector<NodeInfo> nodes;
  const InferenceSession session =
      WithOperator([&](const NodeInfo& node) { return std::make_unique<ScaleKernel>(nodes.emplace_back(node)); });
  CHECK(FloatsOf(RunOn(session, {1, 2, 3, 4})) == Floats{-3, -6, -9, -12});
  REQUIRE(nodes.size() == 1);
  CHECK(nodes[0].opset == 21);
  CHECK(ToString(nodes[0].inputs.at(0).type) == "tensor(float)");
  CHECK(nodes[0].outputs.at(0).name == "middle");
  const std::vector<DeclaredType::Axis>& axes = session.outputs().at(0).type.shape.value();
  CHECK(axes.at(0).name == "rows");
  CHECK(axes.at(1).size == 2);
}

TEST_CASE("an output may have a size that only the run knows, but may not contradict the shape rule or be missing") {
  const auto positives = [](KernelCall& call) {
    const int64_t count = std::ranges::count_if(call.inputs()[0].elements<float>(), [](float x) { return x > 0; });
    std::ranges::fill(call.AllocateOutput(0, DataType::kFloat32, {&count, 1}).mutable_elements<float>(), 1);
  };
  CHECK(FloatsOf(RunOn(WithKernel(positives), {1, -2, 3, 4})) == Floats{-1, -1, -1});
  CHECK_THROWS_WITH(RunOn(WithKernel(positives, /*has_rule=*/true), {1, -2}),
                    doctest::Contains("gave float32[1] as output 0, but its shape rule says float32[1, 2]"));
  CHECK_THROWS_WITH(RunOn(WithKernel([](KernelCall&) {}), {1, 2}), doctest::Contains("did not give output 0"));
}

TEST_CASE("a kernel reads the caller's memory in place, and what it keeps is a copy") {
  const void* seen = nullptr;
  Array kept;
  const InferenceSession session = WithKernel([&](KernelCall& call) {
    seen = call.inputs()[0].data(DataType::kFloat32);
    kept = call.KeepInput(0);
    call.SetOutput(0, kept);
  });
  Floats x = {1, 2};
  CHECK(FloatsOf(RunOn(session, x)) == Floats{-1, -2});
  CHECK(seen == x.data());
  x[0] = 7;
  CHECK(FloatsOf(kept) == Floats{1, 2});
}

TEST_CASE("a factory that refuses its node fails the load") {
  const KernelFactory refusing = [](const NodeInfo&) -> std::unique_ptr<CustomKernel> {
    throw Error(ErrorCode::kNotImplemented, "not today");
  };
  CHECK_THROWS_WITH(WithOperator(refusing), doctest::Contains("(Scale): not today"));
}

// Takes every node, and fails in each run.
class FailingProvider final : public CustomProvider {
 public:
  std::vector<std::optional<std::string>> Claim(const ProviderGraph& graph) const override {
    return std::vector<std::optional<std::string>>(graph.nodes);
  }
  Function Compile(const ProviderGraph& /*graph*/) const override {
    return [](const std::vector<Array>&, FunctionRef<void(const Array&)>) { throw ProviderError("it broke"); };
  }
};

TEST_CASE("after a provider has failed, the CPU takes over if the request allows it") {
  const std::string model = TwoStepModel("Abs");
  std::vector<std::string> warnings;
  const InferenceSession session =
      OpenModel(model, {.providers = {{"Failing", {}, std::make_shared<FailingProvider>()}},
                        .reloadable = true,
                        .warn = [&](std::string_view message) { warnings.emplace_back(message); }});
  const Floats x = {1, -2};
  CHECK_THROWS_AS(RunOn(session, x), ProviderError);
  CHECK(session.assignments().at(0).provider == "Failing");
  RunRequest request{.inputs = {Array::View(x, {1, 2})}, .fall_back = true};
  CHECK(FloatsOf(session.Run(request).at(0)) == Floats{-1, -2});
  CHECK(session.providers() == std::vector<std::string>{"CPUExecutionProvider"});
  REQUIRE(warnings.size() == 1);
  CHECK(warnings[0].ends_with("it broke; the CPU runs the model from now on"));
}

}  // namespace
}  // namespace ortolan
