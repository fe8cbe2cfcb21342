#include <future>

#include "support.h"

namespace {

const char* const kX = "x";
const char* const kY = "y";

void Fulfil(void* promise, OrtValue** /*outputs*/, size_t /*count*/, OrtStatus* status) {
  static_cast<std::promise<OrtErrorCode>*>(promise)->set_value(CodeOf(status));
}

}  // namespace

TEST_CASE_FIXTURE(Client, "an output is written to the caller's tensor, if it fits") {
  Ort::Session session = Load("affine");
  Floats y(8);
  Ort::Value input = Tensor(x, {1, 4}), fitting = Tensor(y, {1, 4}), larger = Tensor(y, {2, 4});
  CHECK(CODE_OF(session.Run(Ort::RunOptions(), &kX, &input, 1, &kY, &larger, 1)) != ORT_OK);
  session.Run(Ort::RunOptions(), &kX, &input, 1, &kY, &fitting, 1);
  CHECK(y == Floats{3, 5, 7, 9, 0, 0, 0, 0});
}

TEST_CASE_FIXTURE(Client, "a wrong input or name leaves the session usable") {
  Ort::Session session = Load("affine");
  Ints integers(4);
  const Ort::Value input = Tensor(x, {1, 4});
  const char* const unknown = "z";
  CHECK(CODE_OF(Apply(session, Tensor(x, {2, 2}))) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(Apply(session, Tensor(integers, {1, 4}))) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(Apply(session, Ort::Value(nullptr))) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(session.Run(Ort::RunOptions(), &unknown, &input, 1, &kY, 1)) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(session.Run(Ort::RunOptions(), &kX, &input, 1, &unknown, 1)) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(session.Run(Ort::RunOptions(), &kX, &input, 1, &kY, 0)) == ORT_INVALID_ARGUMENT);
  CHECK(CODE_OF(session.Run(Ort::RunOptions(), &kX, &input, 0, &kY, 1)) != ORT_OK);
  CHECK(Elements<float>(Apply(session, input)) == Floats{3, 5, 7, 9});
}

TEST_CASE_FIXTURE(Client, "runs in the background call back with their outputs or their errors") {
  options.SetIntraOpNumThreads(2);
  Ort::Session session = Load("affine");
  const Ort::RunOptions run_options;
  const Ort::Value good = Tensor(x, {1, 4}), bad = Tensor(x, {4});
  std::vector<std::promise<OrtErrorCode>> promises(20);
  std::vector<Ort::Value> outputs(promises.size());
  for (size_t i = 0; i < promises.size(); ++i) {
    session.RunAsync(run_options, &kX, i % 2 == 0 ? &good : &bad, 1, &kY, &outputs[i], 1, Fulfil, &promises[i]);
  }
  for (size_t i = 0; i < promises.size(); ++i) {
    REQUIRE(promises[i].get_future().get() == (i % 2 == 0 ? ORT_OK : ORT_INVALID_ARGUMENT));
    if (i % 2 == 0) CHECK(Elements<float>(outputs[i]) == Floats{3, 5, 7, 9});
  }
}

TEST_CASE_FIXTURE(Client, "terminate ends an endless run, until it is unset") {
  Ort::Session session = Load("loop");
  Floats state(64);
  Ints trips = {int64_t{1} << 40};
  const Ort::Value inputs[] = {Tensor(state, {1, 64}), Tensor(trips, {})};
  const char* const names[] = {"x", "trips"};
  Ort::RunOptions run_options;
  const auto run = [&] { return CODE_OF(session.Run(run_options, names, inputs, 2, &kY, 1)); };
  auto endless = std::async(std::launch::async, run);
  CHECK(endless.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  run_options.SetTerminate();
  CHECK(endless.get() == ORT_FAIL);
  run_options.UnsetTerminate();
  trips[0] = 3;
  CHECK(run() == ORT_OK);
}

TEST_CASE_FIXTURE(Client, "a binding sees changes to its inputs, and gives its outputs in the order of binding") {
  Ort::Session session = Load("two_outputs");
  Floats absolute(4);
  Ort::IoBinding binding(session);
  binding.BindInput("x", Tensor(x, {1, 4}));
  binding.BindOutput("absolute", Tensor(absolute, {1, 4}));
  binding.BindOutput("negative", cpu);
  x[0] = -9;
  session.Run(Ort::RunOptions(), binding);
  binding.SynchronizeOutputs();
  CHECK(binding.GetOutputNames() == Strings{"absolute", "negative"});
  CHECK(absolute == Floats{9, 2, 3, 4});
  CHECK(binding.GetOutputValues()[0].GetTensorData<float>() == absolute.data());
  CHECK(Elements<float>(binding.GetOutputValues()[1]) == Floats{9, -2, -3, -4});
  binding.ClearBoundOutputs();
  CHECK(binding.GetOutputNames().empty());
}

TEST_CASE_FIXTURE(Client, "past and present share one buffer") {
  constexpr int64_t kCapacity = 4, kWidth = 8;
  Ort::Session session = Load("attention");
  Floats keys(kCapacity * kWidth), values(kCapacity * kWidth), token(kWidth);
  std::vector<int32_t> last = {0}, total = {0};
  Ort::IoBinding binding(session);
  for (const char* name : {"query", "key", "value"}) binding.BindInput(name, Tensor(token, {1, 1, kWidth}));
  binding.BindInput("last", Tensor(last, {1}));
  binding.BindInput("total", Tensor(total, {}));
  const Ort::Value key_cache = Tensor(keys, {1, 1, kCapacity, kWidth}),
                   value_cache = Tensor(values, {1, 1, kCapacity, kWidth});
  binding.BindInput("past_key", key_cache);
  binding.BindInput("past_value", value_cache);
  binding.BindOutput("y", cpu);
  binding.BindOutput("present_key", key_cache);
  binding.BindOutput("present_value", value_cache);
  for (int step = 0; step < 3; ++step) {
    std::ranges::fill(token, step + 1);
    last[0] = step, total[0] = step + 1;
    session.Run(Ort::RunOptions(), binding);
  }
  CHECK(Floats{keys[0], keys[kWidth], keys[2 * kWidth], keys[3 * kWidth]} == Floats{1, 2, 3, 0});
  CHECK(values == keys);
  CHECK(Elements<float>(binding.GetOutputValues()[0])[0] == doctest::Approx(3).epsilon(1e-3));
}
