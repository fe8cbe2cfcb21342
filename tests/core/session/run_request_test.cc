#include <doctest/doctest.h>

#include "session_models.h"

namespace ortolan {
namespace {

Array Writable(Floats& memory, const Sizes& shape, const Sizes& strides = {}) {
  return Array::Borrow(DataType::kFloat32, shape, memory.data(), {.strides = strides, .writable = true});
}

TEST_CASE("a request chooses outputs, and one that is named twice gets memory of its own each time") {
  const InferenceSession session = OpenModel(TwoStepModel("Abs"));
  const Floats x = {1, -2, 3, -4};
  RunRequest request{.inputs = {Array::View(x, {2, 2})}, .outputs = {{1}, {0}, {0}}};
  const std::vector<Array> outputs = session.Run(request);
  CHECK(request.inputs.empty());
  CHECK(FloatsOf(outputs.at(0)) == x);
  CHECK(FloatsOf(outputs.at(1)) == Floats{-1, -2, -3, -4});
  CHECK(FloatsOf(outputs.at(2)) == FloatsOf(outputs.at(1)));
  CHECK(outputs[1].elements<float>().data() != outputs[2].elements<float>().data());
  request = {.inputs = {Array::View(x, {2, 2})}, .outputs = {{2}}};
  CHECK_THROWS_WITH(session.Run(request), "there is no output 2: the model has 2");
}

TEST_CASE("inputs and destinations may have any strides, and new memory any order of axes") {
  const InferenceSession session = OpenModel(TwoStepModel("Abs"));
  const Floats x = {1, 2, 3, 4};
  const Sizes shape = {2, 2}, backwards = {-2, -1}, transposed = {1, 0};
  Floats gaps(8, 9);
  RunRequest request{.inputs = {Array::Borrow(DataType::kFloat32, shape, &x.back(), {.strides = backwards})},
                     .outputs = {{0, Writable(gaps, shape, {4, 2})}, {.index = 1, .axis_order = transposed}}};
  const Array same = session.Run(request).at(1);
  CHECK(gaps == Floats{-4, 9, -3, 9, -2, 9, -1, 9});
  CHECK_THROWS_WITH(same.elements<float>(), "the array is not dense");
  CHECK(FloatsOf(same.Strided(Sizes{4}, Sizes{1})) == Floats{4, 2, 3, 1});
  CHECK_FALSE(same.Strided(Sizes{5}, Sizes{1}));
}

TEST_CASE("a destination may be an input, whose old contents another output still gets") {
  const InferenceSession session = OpenModel(TwoStepModel("Abs"));
  for (const bool other_is_bound : {false, true}) {
    Floats state = {1, 2}, other(2);
    RunRequest request{
        .inputs = {Array::View(state, {1, 2})},
        .outputs = {{0, Writable(state, {1, 2})}, {1, other_is_bound ? Writable(other, {1, 2}) : Array()}}};
    const std::vector<Array> outputs = session.Run(request);
    CHECK(state == Floats{-1, -2});
    CHECK(outputs.at(0).elements<float>().data() == state.data());
    CHECK(FloatsOf(outputs.at(1)) == Floats{1, 2});
  }
}

TEST_CASE("no destination is written unless all of them fit") {
  const InferenceSession session = OpenModel(TwoStepModel("Abs"));
  const Floats x = {1, 2};
  Floats fitting(2), wrong(2);
  const auto run_into = [&](const Array& second) {
    RunRequest request{.inputs = {Array::View(x, {1, 2})}, .outputs = {{0, Writable(fitting, {1, 2})}, {1, second}}};
    session.Run(request);
  };
  CHECK_THROWS_WITH(run_into(Writable(wrong, {2})), "output \"same\" is float32[1, 2], but is bound to float32[2]");
  for (const Array& refused : {Array::View(wrong, {1, 2}), Writable(wrong, {1, 2}, {0, 0})}) {
    CHECK_THROWS_WITH(run_into(refused), "output \"same\" cannot be bound to memory that is read-only or broadcast");
  }
  CHECK(fitting == Floats(2));
}

TEST_CASE("options are checked, and what is ignored or unavailable goes to the log") {
  const std::string model = TwoStepModel("Abs");
  std::vector<std::string> lines;
  LoadOptions options{.config = {{"session.unheard_of", "1"}},
                      .providers = {{"ImaginaryExecutionProvider"}},
                      .sizes_by_name = {{"rows", 3}},
                      .log_severity = Severity::kInfo,
                      .log_sink = [&](Severity, std::string_view line) { lines.emplace_back(line); }};
  const InferenceSession session = OpenModel(model, options);
  CHECK(session.providers() == std::vector<std::string>{"CPUExecutionProvider"});
  CHECK(session.outputs().at(0).type.shape->at(0).size == 3);
  REQUIRE(lines.size() == 2);
  CHECK(lines[0] == "the config entry \"session.unheard_of\" means nothing here, and is ignored");
  CHECK(lines[1].starts_with("the provider ImaginaryExecutionProvider is not available"));
  options.config["ortolan.precision"] = "f8";
  CHECK_THROWS_WITH(OpenModel(model, options),
                    R"(the config entry ortolan.precision must be "f32" or "bf16", got "f8")");
}

TEST_CASE("a sparse tensor is read in its dense form") {
  const Floats values = {5, 7};
  const Sizes coordinates = {0, 1, 1, 0}, shape = {2, 2};
  CHECK(FloatsOf(Array::Sparse(Array::View(values, {2}), Array::View(coordinates, {2, 2}), shape)) ==
        Floats{0, 5, 7, 0});
}

}  // namespace
}  // namespace ortolan
