#include <string>

#include "support.h"

TEST_CASE_FIXTURE(Client, "the CPU is the last provider, and one that is missing is refused at once") {
  CHECK(Ort::GetAvailableProviders().back() == "CPUExecutionProvider");
  CHECK(CODE_OF(options.AppendExecutionProvider("NoSuch")) != ORT_OK);
}

TEST_CASE_FIXTURE(Client, "CUDA's option structs append it where it can run" * doctest::test_suite("ortolan")) {
  const char* const emulated = std::getenv("ORTOLAN_CUDA_LIBRARY");
  if (emulated != nullptr) env.RegisterExecutionProviderLibrary("cuda", emulated);
  const bool available =
      emulated != nullptr || std::ranges::count(Ort::GetAvailableProviders(), "CUDAExecutionProvider") > 0;
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", "0"}});
  cuda.UpdateWithValue("user_compute_stream", &cuda);
  CHECK(cuda.GetOptionByName("user_compute_stream") == &cuda);
  cuda.UpdateWithValue("user_compute_stream", nullptr);
  CHECK(cuda.GetCUDAProviderOptionsAsString() == "device_id=0;user_compute_stream=0");
  SUBCASE("the first struct") {
    CHECK(CODE_OF(options.AppendExecutionProvider_CUDA({})) == (available ? ORT_OK : ORT_FAIL));
  }
  SUBCASE("the second") {
    CHECK(CODE_OF(options.AppendExecutionProvider_CUDA_V2(*cuda)) == (available ? ORT_OK : ORT_FAIL));
  }
  if (available) options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  Ort::Session session = Load("affine");
  CHECK(Elements<float>(Apply(session, Tensor(x, {1, 4}))) == Floats{3, 5, 7, 9});
}

TEST_CASE_FIXTURE(Client, "tensors stay on a registered provider's device" * doctest::test_suite("ortolan")) {
  env.RegisterExecutionProviderLibrary("sample", std::getenv("SAMPLE_PROVIDER"));
  std::vector<Ort::ConstEpDevice> devices = env.GetEpDevices();
  std::erase_if(devices, [](const auto& device) { return device.EpName() != std::string("SampleExecutionProvider"); });
  REQUIRE(devices.size() > 1);
  const Ort::ConstMemoryInfo memory = devices[1].GetMemoryInfo(OrtDeviceMemoryType_DEFAULT);
  CHECK(memory.GetDeviceId() == 1);
  options.AppendExecutionProvider_V2(env, {devices[1]}, Ort::KeyValuePairs());
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  Ort::Session session = Load("negative");

  Ort::Allocator on_device(session, memory);
  const Ints shape = {1, 4};
  Ort::MemoryAllocation block = on_device.GetAllocation(16);
  const Ort::Value input = Ort::Value::CreateTensor(memory, static_cast<float*>(block.get()), 4, shape.data(), 2);
  const auto copy = [&](const OrtValue* from, OrtValue* to) {
    Ort::ThrowOnError(api.CopyTensors(env, &from, &to, nullptr, 1));
  };
  copy(Tensor(x, shape), input);

  Ort::IoBinding binding(session);
  binding.BindInput("x", input);
  binding.BindOutput("y", memory);
  session.Run(Ort::RunOptions(), binding);
  const Ort::Value output = std::move(binding.GetOutputValues()[0]);
  CHECK(output.GetTensorMemoryInfo() == memory);
  copy(output, Tensor(x, shape));
  CHECK(x == Floats{-1, -2, -3, -4});
  env.UnregisterExecutionProviderLibrary("sample");
}
