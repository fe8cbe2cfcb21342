#include <filesystem>
#include <fstream>
#include <iterator>

#include "support.h"

namespace {

std::string ContentsOf(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void Collect(void* lines, OrtLoggingLevel /*level*/, const char* /*category*/, const char* /*id*/,
             const char* /*place*/, const char* message) {
  static_cast<Strings*>(lines)->emplace_back(message);
}

}  // namespace

TEST_CASE_FIXTURE(Client, "a model loads from a path and from bytes that are then overwritten") {
  std::string bytes = ContentsOf("affine.onnx");
  Ort::Session from_path = Load("affine"), from_bytes(env, bytes.data(), bytes.size(), options);
  std::ranges::fill(bytes, 0);
  CHECK(Elements<float>(Apply(from_path, Tensor(x, {1, 4}))) == Floats{3, 5, 7, 9});
  CHECK(Elements<float>(Apply(from_bytes, Tensor(x, {1, 4}))) == Floats{3, 5, 7, 9});
}

TEST_CASE_FIXTURE(Client, "each way for a load to fail has its code") {
  CHECK(CODE_OF(Load("absent")) == ORT_NO_SUCHFILE);
  CHECK(CODE_OF(Ort::Session(env, "not a model", 11, options)) == ORT_INVALID_PROTOBUF);
  options.SetLoadCancellationFlag(true);
  CHECK(CODE_OF(Load("affine")) == ORT_MODEL_LOAD_CANCELED);
}

TEST_CASE_FIXTURE(Client, "external data comes from its file, from memory, or as tensors") {
  const std::string model = ContentsOf("external.onnx");
  std::string data = ContentsOf("external.data");
  Floats tens = {10, 10, 10, 10}, expected = {2, 3, 4, 5};
  std::vector<Ort::Value> values;
  values.push_back(Tensor(tens, {4}));
  Ort::Session session{nullptr};
  SUBCASE("file") { session = Load("external"); }
  SUBCASE("memory") {
    options.AddExternalInitializersFromFilesInMemory({"external.data"}, {data.data()}, {data.size()});
    session = Ort::Session(env, model.data(), model.size(), options);
  }
  SUBCASE("tensors") {
    options.AddExternalInitializers({"bias"}, values);
    session = Ort::Session(env, model.data(), model.size(), options);
    expected = {11, 12, 13, 14};
  }
  CHECK(Elements<float>(Apply(session, Tensor(x, {1, 4}))) == expected);
}

TEST_CASE_FIXTURE(Client, "a session gives its names, symbolic shapes and metadata") {
  const Ort::Session session = Load("described");
  CHECK(session.GetInputNames() == Strings{"x"});
  CHECK(session.GetOutputNames() == Strings{"y"});
  CHECK(session.GetOverridableInitializerNames() == Strings{"bias"});
  CHECK(CODE_OF(session.GetInputTypeInfo(1)) != ORT_OK);

  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  CHECK(tensor.GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
  CHECK(tensor.GetShape() == Ints{-1, 4});
  const std::vector<const char*> axes = tensor.GetSymbolicDimensions();
  CHECK(Strings(axes.begin(), axes.end()) == Strings{"batch", ""});

  const Ort::ModelMetadata metadata = session.GetModelMetadata();
  CHECK(Strings{metadata.GetProducerNameAllocated(allocator).get(), metadata.GetDomainAllocated(allocator).get(),
                metadata.GetDescriptionAllocated(allocator).get(), metadata.GetGraphNameAllocated(allocator).get(),
                metadata.GetGraphDescriptionAllocated(allocator).get(),
                metadata.GetCustomMetadataMapKeysAllocated(allocator).at(0).get(),
                metadata.LookupCustomMetadataMapAllocated("key", allocator).get()} ==
        Strings{"producer", "domain", "about the model", "graph", "about the graph", "key", "value"});
  CHECK(metadata.LookupCustomMetadataMapAllocated("absent", allocator) == nullptr);
  CHECK(metadata.GetVersion() == 7);
}

TEST_CASE_FIXTURE(Client, "options are copied, read back and applied") {
  options.AddConfigEntry("some.key", "text").AddFreeDimensionOverrideByName("batch", 3).SetIntraOpNumThreads(2);
  options.SetOptimizedModelFilePath("saved.onnx").SetGraphOptimizationLevel(ORT_ENABLE_BASIC);
  options = options.Clone();
  CHECK(options.GetConfigEntry("some.key") == "text");
  CHECK_FALSE(options.HasConfigEntry("other.key"));
  char small[2];
  size_t size = sizeof(small);
  CHECK(CodeOf(api.GetSessionConfigEntry(options, "some.key", small, &size)) == ORT_INVALID_ARGUMENT);
  CHECK(size == 5);
  CHECK(Load("affine").GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape() == Ints{3, 4});
  CHECK(std::filesystem::remove("saved.onnx"));
}

TEST_CASE_FIXTURE(Client, "a profile is written where it says") {
  options.EnableProfiling("profile");
  Ort::Session session = Load("affine");
  Apply(session, Tensor(x, {1, 4}));
  CHECK(session.GetProfilingStartTimeNs() > 0);
  CHECK(ContentsOf(session.EndProfilingAllocated(allocator).get()).find("model_run") != std::string::npos);
}

TEST_CASE("all environments are one, and sessions can use its threads") {
  Ort::ThreadingOptions pool;
  pool.SetGlobalIntraOpNumThreads(2).SetGlobalInterOpNumThreads(1).SetGlobalSpinControl(0);
  const Ort::Env first(pool, ORT_LOGGING_LEVEL_FATAL);
  Client client;
  CHECK(static_cast<OrtEnv*>(first) == static_cast<OrtEnv*>(client.env));
  client.options.DisablePerSessionThreads();
  Ort::Session session = client.Load("affine");
  CHECK(Elements<float>(Apply(session, client.Tensor(client.x, {1, 4}))) == Floats{3, 5, 7, 9});
}

TEST_CASE("the log goes to the callback of the environment or of the session" * doctest::test_suite("ortolan")) {
  Strings of_env, of_session;
  const Ort::Env env(ORT_LOGGING_LEVEL_WARNING, "test", Collect, &of_env);
  Client client;
  client.options.RegisterCustomOpsLibrary(std::getenv("TEST_OPERATORS"));
  client.Load("scale");
  Ort::ThrowOnError(client.api.SetUserLoggingFunction(client.options, Collect, &of_session));
  client.Load("scale");
  client.options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_ERROR);
  client.Load("scale");
  CHECK(of_env == Strings{"made a kernel"});
  CHECK(of_session == Strings{"made a kernel"});
}

TEST_CASE_FIXTURE(Client, "numbers that mean nothing are refused" * doctest::test_suite("ortolan")) {
  // The enumerations cannot hold these, so they are passed as a client in another language would.
  const auto pass = [](auto function, auto* object, int number) {
    return CodeOf(reinterpret_cast<OrtStatus* (*)(void*, int)>(reinterpret_cast<void (*)()>(function))(object, number));
  };
  OrtSessionOptions* const raw = options;
  CHECK(pass(api.SetSessionGraphOptimizationLevel, raw, 50) == ORT_INVALID_ARGUMENT);
  CHECK(pass(api.SetSessionExecutionMode, raw, 2) == ORT_INVALID_ARGUMENT);
  CHECK(pass(api.SetSessionLogSeverityLevel, raw, 5) == ORT_INVALID_ARGUMENT);
  CHECK(pass(api.UpdateEnvWithCustomLogLevel, static_cast<OrtEnv*>(env), -3) == ORT_INVALID_ARGUMENT);
  OrtTensorTypeAndShapeInfo* info = nullptr;
  Ort::ThrowOnError(api.CreateTensorTypeAndShapeInfo(&info));
  CHECK(pass(api.SetTensorElementType, info, 1000) == ORT_INVALID_ARGUMENT);
  api.ReleaseTensorTypeAndShapeInfo(info);
}
