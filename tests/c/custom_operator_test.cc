#include <dlfcn.h>

#include <cstring>

#include "support.h"

namespace {

struct WithOperators : Client {
  WithOperators() { options.RegisterCustomOpsLibrary(std::getenv("TEST_OPERATORS")); }
};

// Gives its last input, which may have any type of four bytes.
struct LastKernel {
  void Compute(OrtKernelContext* raw) {
    const Ort::KernelContext context(raw);
    const Ort::ConstValue last = context.GetInput(context.GetInputCount() - 1);
    Ort::UnownedValue output = context.GetOutput(0, last.GetTensorTypeAndShapeInfo().GetShape());
    std::memcpy(output.GetTensorMutableRawData(), last.GetTensorRawData(), last.GetTensorSizeInBytes());
  }
};

struct LastOperator : Ort::CustomOpBase<LastOperator, LastKernel> {
  void* CreateKernel(const OrtApi& /*api*/, const OrtKernelInfo* /*info*/) const { return new LastKernel(); }
  const char* GetName() const { return "Last"; }
  size_t GetInputTypeCount() const { return 1; }
  size_t GetOutputTypeCount() const { return 1; }
  ONNXTensorElementDataType GetInputType(size_t /*index*/) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; }
  ONNXTensorElementDataType GetOutputType(size_t /*index*/) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; }
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): that is how onnxruntime's base class is customised.
  OrtCustomOpInputOutputCharacteristic GetInputCharacteristic(size_t /*index*/) const { return INPUT_OUTPUT_VARIADIC; }
};

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* RefuseToRegister(OrtSessionOptions* /*options*/,
                                                                      const OrtApiBase* base) {
  return base->GetApi(ORT_API_VERSION)->CreateStatus(ORT_EP_FAIL, "refused");
}

TEST_CASE_FIXTURE(WithOperators, "an operator is chosen by its input's type, and may leave out an input") {
  Ort::Session of_floats = Load("scale"), of_doubles = Load("scale_doubles");
  std::vector<double> doubles = {1, 2, 3, 4};
  CHECK(Elements<float>(Apply(of_floats, Tensor(x, {1, 4}))) == Floats{3, 6, 9, 12});
  CHECK(Elements<double>(Apply(of_doubles, Tensor(doubles, {1, 4}))) == std::vector<double>{13, 16, 19, 22});
  CHECK(CODE_OF(Load("scale_integers")) != ORT_OK);
}

TEST_CASE_FIXTURE(WithOperators, "an operator reads its node") {
  Ort::Session session = Load("describe");
  CHECK(StringsOf(Apply(session, StringTensor({"input"}))) ==
        Strings{"node", "x", "y", "words", "5", "7", "8", "8", "9", "input"});
}

TEST_CASE_FIXTURE(WithOperators, "an operator's status or exception fails the run") {
  Ort::Session with_status = Load("scale_by_zero"), with_exception = Load("throw");
  CHECK(MESSAGE_OF(Apply(with_status, Tensor(x, {1, 4}))) == doctest::Contains("the factor is zero"));
  CHECK(MESSAGE_OF(Apply(with_exception, Tensor(x, {1, 4}))) == doctest::Contains("thrown by the operator"));
}

TEST_CASE_FIXTURE(WithOperators, "an operator's shape function is used" * doctest::test_suite("ortolan")) {
  CHECK(Load("scale").GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape() == Ints{-1, 4});
  CHECK(MESSAGE_OF(Load("scale_negative")) == doctest::Contains("the factor is negative"));
}

TEST_CASE_FIXTURE(Client, "a variadic operator of the program's own takes its output's type from its inputs") {
  const LastOperator last;
  Ort::CustomOpDomain domain("test");
  domain.Add(&last);
  options.Add(domain);
  Ort::Session session = Load("last");
  CHECK(Elements<float>(Apply(session, Tensor(x, {1, 4}))) == Floats{-1, -2, -3, -4});
}

TEST_CASE_FIXTURE(Client, "a library or a function that cannot register is an error") {
  CHECK(CODE_OF(options.RegisterCustomOpsLibrary("./absent.so")) != ORT_OK);
  CHECK(CODE_OF(options.RegisterCustomOpsLibrary("./affine.onnx")) != ORT_OK);
  CHECK(MESSAGE_OF(options.RegisterCustomOpsLibrary("libm.so.6")) == doctest::Contains("RegisterCustomOps"));
  CHECK(CODE_OF(options.RegisterCustomOpsUsingFunction("RefuseToRegister")) == ORT_EP_FAIL);
}

TEST_CASE_FIXTURE(Client, "a library's operators outlive its handle and the options" * doctest::test_suite("ortolan")) {
  void* handle = nullptr;
  Ort::ThrowOnError(api.RegisterCustomOpsLibrary(options, std::getenv("TEST_OPERATORS"), &handle));
  Ort::Session session = Load("scale");
  options = Ort::SessionOptions();
  CHECK(dlclose(handle) == 0);
  CHECK(Elements<float>(Apply(session, Tensor(x, {1, 4}))) == Floats{3, 6, 9, 12});
}
