// A library of custom operators in the domain "test", as one writes them for onnxruntime.

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>
#include <onnxruntime_lite_custom_op.h>

#include <stdexcept>
#include <string>

namespace {

// y = factor * x + shift. The shift is optional. It has state, a shape function, and a loop on the session's threads.
template <class T>
struct Scale {
  Scale(const OrtApi* /*api*/, const OrtKernelInfo* raw) {
    const Ort::ConstKernelInfo info(raw);
    factor = info.GetAttribute<float>("factor");
    ORT_CXX_LOG(info.GetLogger(), ORT_LOGGING_LEVEL_WARNING, "made a kernel");
  }

  Ort::Status Compute(OrtKernelContext* context, const Ort::Custom::Tensor<T>& x,
                      std::optional<const Ort::Custom::Tensor<T>*> shift, Ort::Custom::Tensor<T>& y) {
    if (factor == 0) return {"the factor is zero", ORT_INVALID_ARGUMENT};
    auto one = [&, out = y.Allocate(x.Shape())](size_t i) {
      out[i] = factor * x.Data()[i] + (shift ? *(*shift)->Data() : 0);
    };
    const auto call = [](void* body, size_t i) { (*static_cast<decltype(one)*>(body))(i); };
    Ort::KernelContext(context).ParallelFor(call, x.NumberOfElement(), 0, &one);
    return Ort::Status(nullptr);
  }

  static OrtStatus* InferOutputShape(Ort::ShapeInferContext& context) {
    if (context.GetAttrFloat("factor") < 0)
      return Ort::Status("the factor is negative", ORT_INVALID_ARGUMENT).release();
    return context.SetOutputShape(0, context.GetInputShape(0), Ort::TypeToTensorType<T>::type).release();
  }

  float factor;
};

// Gives what it has read from its node, as strings.
struct Describe {
  Describe(const OrtApi* /*api*/, const OrtKernelInfo* raw) {
    const Ort::ConstKernelInfo info(raw);
    int is_constant = 0;
    const Ort::ConstValue constant = info.GetTensorConstantInput(1, &is_constant);
    lines = {
        info.GetNodeName(),
        info.GetInputName(0),
        info.GetOutputName(0),
        info.GetAttribute<std::string>("text"),
        std::to_string(info.GetAttribute<int64_t>("number")),
        std::to_string(info.GetAttributes<int64_t>("numbers").at(1)),
        std::to_string(*info.GetTensorAttribute("tensor", Ort::AllocatorWithDefaultOptions()).GetTensorData<int64_t>()),
        std::to_string(info.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetElementType()),
        is_constant != 0 ? std::to_string(*constant.GetTensorData<int64_t>()) : "not constant"};
  }

  void Compute(const Ort::Custom::Tensor<std::string>& x, int64_t /*constant*/, Ort::Custom::Tensor<std::string>& y) {
    std::vector<std::string> all = lines;
    all.push_back(x.Data().at(0));
    y.SetStringOutput(all, {static_cast<int64_t>(all.size())});
  }

  std::vector<std::string> lines;
};

void Throw(const Ort::Custom::Tensor<float>& /*x*/, Ort::Custom::Tensor<float>& /*y*/) {
  throw std::runtime_error("thrown by the operator");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                                       const OrtApiBase* base) {
  using Ort::Custom::CreateLiteCustomOp;
  Ort::InitApi(base->GetApi(ORT_API_VERSION));
  // The library's objects must outlive all sessions, and so are never destroyed.
  static const auto* const kDomain = [] {
    static const OrtCustomOp* const kOperators[] = {CreateLiteCustomOp<Scale<float>>("Scale", "CPUExecutionProvider"),
                                                    CreateLiteCustomOp<Scale<double>>("Scale", "CPUExecutionProvider"),
                                                    CreateLiteCustomOp<Describe>("Describe", "CPUExecutionProvider"),
                                                    CreateLiteCustomOp("Throw", "CPUExecutionProvider", Throw)};
    auto* const domain = new Ort::CustomOpDomain("test");
    for (const OrtCustomOp* op : kOperators) domain->Add(op);
    return domain;
  }();
  return Ort::GetApi().AddCustomOpDomain(options, *kDomain);
}
