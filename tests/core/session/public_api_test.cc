#include <doctest/doctest.h>

#include <algorithm>
#include <thread>

#include "onnx/writer.h"
#include "ortolan/host.h"
#include "ortolan/ortolan.h"
#include "session/env.h"

namespace ortolan {
namespace {

constexpr int64_t kWidth = 96;

// y = Relu(x W), where every weight is 1.
std::string SumModel() {
  Graph graph;
  Edge *x = graph.inputs.emplace_back(graph.AddEdge("x")), *weights = graph.AddEdge("w");
  Edge *product = graph.AddEdge("product"), *y = graph.AddEdge("y");
  weights->SetConstant(Tensor::Vector(std::vector<float>(kWidth * kWidth, 1)).ViewAs({kWidth, kWidth}));
  graph.Insert(graph.nodes.end(), {.op = "MatMul", .opset = 21, .inputs = {x, weights}, .outputs = {product}});
  graph.Insert(graph.nodes.end(), {.op = "Relu", .opset = 21, .inputs = {product}, .outputs = {y}});
  graph.AddOutput(y);
  return WriteModel({{{"x", {DeclaredType::kTensor, DataType::kFloat32}}}, {{"y"}}}, graph);
}

InferenceSession Open(const std::string& model) {
  return {Environment(), std::as_bytes(std::span(model)), {.threads = 3}};
}

bool SumsRight(const InferenceSession& session, int64_t rows) {
  const std::vector<float> x(rows * kWidth, static_cast<float>(rows));
  const Array y = session.Run({{"x", Array::View(x, {rows, kWidth})}}).at("y");
  return y.shape() == std::vector{rows, kWidth} && std::ranges::count(y.elements<float>(), rows * kWidth) == y.size();
}

TEST_CASE("a session runs, and explains mistakes") {
  const InferenceSession session = Open(SumModel());
  CHECK(session.input_names() == std::vector<std::string>{"x"});
  CHECK(session.output_names() == std::vector<std::string>{"y"});
  const std::vector<int64_t> integers(kWidth);
  const std::vector<float> floats(kWidth);
  CHECK_THROWS_WITH(session.Run({{"x", Array::View(integers, {kWidth})}}),
                    "input \"x\" is int64, but the model wants float32");
  CHECK_THROWS_WITH(Array::View(integers, {2}), "the shape [2] does not hold 96 elements");
  CHECK_THROWS_WITH(Array::View(integers, {kWidth}).elements<float>(), "the array is int64[96], not float32");
  const std::atomic<bool> stop = true;
  CHECK_THROWS_WITH(session.Run({{"x", Array::View(floats, {kWidth})}}, &stop),
                    "the call was terminated at the caller's request");
  CHECK(SumsRight(session, 5));
}

TEST_CASE("outputs can be written, and share memory with no input and no other output") {
  Graph graph;
  Edge *past = graph.inputs.emplace_back(graph.AddEdge("past")), *x = graph.inputs.emplace_back(graph.AddEdge("x"));
  Edge *present = graph.AddEdge("present"), *same = graph.AddEdge("same"), *old = graph.AddEdge("old");
  graph.Insert(graph.nodes.end(),
               {.op = "Concat", .opset = 21, .attributes = {{"axis", 2}}, .inputs = {past, x}, .outputs = {present}});
  graph.Insert(graph.nodes.end(), {.op = "Identity", .opset = 21, .inputs = {present}, .outputs = {same}});
  graph.Insert(graph.nodes.end(), {.op = "Identity", .opset = 21, .inputs = {past}, .outputs = {old}});
  for (Edge* output : {present, same, old}) graph.AddOutput(output);
  const DeclaredType heads = {DeclaredType::kTensor, DataType::kFloat32, std::vector<DeclaredType::Axis>(4)};
  const InferenceSession session =
      Open(WriteModel({{{"past", heads}, {"x", heads}}, {{"present"}, {"same"}, {"old"}}}, graph));

  const std::vector<float> ones = {1, 1};
  const Array token = Array::View(ones, {1, 2, 1, 1});
  Array cache = token;
  CHECK_THROWS_WITH(cache.mutable_elements<float>(), "the array is read-only: it is a view, or a part of a map");
  for (int step = 0; step < 3; ++step) {
    auto outputs = session.Run({{"past", cache}, {"x", token}});
    for (const char* name : {"present", "old"}) std::ranges::fill(outputs.at(name).mutable_elements<float>(), 7);
    for (const Array& other : {cache, outputs.at("same")})
      CHECK(std::ranges::count(other.elements<float>(), 1) == other.size());
    cache = outputs.at("same");
  }
  CHECK(cache.shape() == std::vector<int64_t>{1, 2, 4, 1});
}

TEST_CASE("sequences and maps give back their parts") {
  const std::vector<int64_t> keys = {4, 7};
  const std::vector<float> values = {0.25, 0.75};
  const Array list = Array::Sequence({Array::Map(Array::View(keys, {2}), Array::View(values, {2}))});
  CHECK(list.kind() == Array::Kind::kSequence);
  CHECK(list.parts().at(0).kind() == Array::Kind::kMap);
  CHECK(list.parts().at(0).parts().at(1).elements<float>()[1] == 0.75);
  CHECK_THROWS_AS(list.shape(), Error);
}

TEST_CASE("threads share a session, and make and drop their own, and the last one releases the Env") {
  const std::string model = SumModel();
  std::weak_ptr<Env> env;
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads;
    const InferenceSession shared = Open(model);
    env = Env::Acquire();
    for (int64_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, shared, thread] {
        for (int64_t run = 0; run < 20; ++run)
          right += SumsRight(run % 4 == 0 ? Open(model) : shared, 1 + thread * 20 + run);
      });
    }
  }
  CHECK(right == 80);
  CHECK(env.expired());
}

TEST_CASE("a host that retires stops other threads' runs, and lets go of the Env when it closes its sessions") {
  const std::string model = SumModel();
  const std::shared_ptr<Host> host = Host::Create();
  const std::weak_ptr<Env> env = host->environment().env().shared_from_this();
  const Host::Handle handle(*host, Open(model));
  const std::vector<float> zeros(kWidth * kWidth);
  const Array x = Array::View(zeros, {kWidth, kWidth});
  std::atomic<int> runs = 0;
  ErrorCode ending = ErrorCode::kFail;
  std::thread runner([&] {
    try {
      for (;; ++runs) {
        Host::Visit visit(*host, nullptr, {});
        RunRequest request{.inputs = {x}, .stop = &visit.stop()};
        handle.Get().Run(request);
      }
    } catch (const Error& error) {
      ending = error.code();
    }
  });
  while (runs < 10) std::this_thread::yield();
  host->Retire();
  runner.join();
  CHECK(ending == ErrorCode::kStopped);
  CHECK(handle.Get().Run({{"x", x}}).size() == 1);
  CHECK_FALSE(env.expired());
  host->CloseSessions();
  CHECK(env.expired());
  CHECK_THROWS_AS(handle.Get(), Error);
}

}  // namespace
}  // namespace ortolan
