#include "providers/cuda/runtime/dnn.h"

#include <algorithm>
#include <climits>

#include "base/error.h"
#include "base/log.h"
#include "ops/common/tensors.h"
#include "providers/cuda/runtime/nvidia_library.h"

namespace ortolan::cuda {
namespace {

// A plan takes a few hundred bytes, and inputs of ever new sizes must not pile them up.
constexpr size_t kMostPlans = 1024;

Dnn LoadDnn() {
  const NvidiaLibrary library("libcudnn.so.9", "cudnn");
  dnn::GetCudartVersion* cuda_version = nullptr;
  library.Find(cuda_version, "cudnnGetCudartVersion");
  // A cuDNN for another version of CUDA is refused: it would later look for that version's cuBLAS, and abort without
  // it.
  Require(cuda_version() / 1000 == CUDART_VERSION / 1000, "it is for CUDA {}", cuda_version() / 1000);
  Dnn functions{};
  library.Find(functions.error_string, "cudnnGetErrorString");
  library.Find(functions.create, "cudnnCreate");
  library.Find(functions.destroy, "cudnnDestroy");
  library.Find(functions.set_stream, "cudnnSetStream");
  library.Find(functions.create_images, "cudnnCreateTensorDescriptor");
  library.Find(functions.destroy_images, "cudnnDestroyTensorDescriptor");
  library.Find(functions.set_images, "cudnnSetTensorNdDescriptor");
  library.Find(functions.create_filter, "cudnnCreateFilterDescriptor");
  library.Find(functions.destroy_filter, "cudnnDestroyFilterDescriptor");
  library.Find(functions.set_filter, "cudnnSetFilterNdDescriptor");
  library.Find(functions.create_window, "cudnnCreateConvolutionDescriptor");
  library.Find(functions.destroy_window, "cudnnDestroyConvolutionDescriptor");
  library.Find(functions.set_window, "cudnnSetConvolutionNdDescriptor");
  library.Find(functions.set_groups, "cudnnSetConvolutionGroupCount");
  library.Find(functions.set_math, "cudnnSetConvolutionMathType");
  library.Find(functions.workspace_size, "cudnnGetConvolutionForwardWorkspaceSize");
  library.Find(functions.convolve, "cudnnConvolutionForward");
  return functions;
}

// Whether cuDNN has only declined the problem, and nothing is wrong.
bool Declines(dnn::Status status) { return status >= dnn::kBadParameter && status < dnn::kNotSupported + 1000; }

// cuDNN pads both ends alike, counts in 32 bits, and reads 16 bytes at a time.
bool Expressible(const DnnConvolution& convolution) {
  const auto fits = [](const Tensor& tensor) {
    return tensor.size() > 0 && tensor.size() <= INT_MAX && reinterpret_cast<uintptr_t>(tensor.raw()) % 16 == 0;
  };
  const auto even = [](const WindowAxis& axis) {
    const int64_t room = axis.input + 2 * axis.pad_before - (axis.kernel - 1) * axis.dilation - 1;
    return room >= 0 && std::max({room, axis.stride, axis.dilation, axis.pad_before}) < INT_MAX &&
           axis.output == room / axis.stride + 1;
  };
  return fits(convolution.x) && fits(convolution.weights) && fits(convolution.y) &&
         std::ranges::all_of(convolution.axes, even);
}

// It takes two or three spatial axes, so a single one gets another before it.
std::vector<int> SizesOf(const Tensor& tensor) {
  std::vector<int> sizes(tensor.shape().begin(), tensor.shape().end());
  if (sizes.size() == 3) sizes.insert(sizes.begin() + 2, 1);
  return sizes;
}

}  // namespace

const Dnn* Dnn::IfInstalled() {
  static const std::optional<Dnn> kLoaded = []() -> std::optional<Dnn> {
    try {
      return LoadDnn();
    } catch (const Error& error) {
      Logger().Log(Severity::kVerbose, "convolutions are unfolded, for want of cuDNN 9: {}", error.message());
      return std::nullopt;
    }
  }();
  return kLoaded ? &*kLoaded : nullptr;
}

void Dnn::Check(dnn::Status status, std::string_view doing) const {
  if (status == dnn::kSuccess) return;
  Fail(status == dnn::kDeviceAllocationFailed ? ErrorCode::kOutOfMemory : ErrorCode::kFail, "cuDNN failed to {}: {}",
       doing, std::string_view(error_string(status)));
}

template <class Pointer>
DnnStream::Owned<Pointer> DnnStream::Make(dnn::Create<Pointer>* create, dnn::Destroy<Pointer>* destroy) const {
  Pointer made = nullptr;
  library_.Check(create(&made), "start");
  return {made, destroy};
}

DnnStream::DnnStream(const Dnn& library, cudaStream_t stream)
    : library_(library), handle_(Make(library.create, library.destroy)) {
  library.Check(library.set_stream(handle_.get(), stream), "take a stream");
}

std::optional<DnnStream::Plan> DnnStream::MakePlan(const DnnConvolution& convolution) const {
  const auto& [x, weights, y, axes, tensor_cores] = convolution;
  const dnn::Type type = x.type() == DataType::kFloat16    ? dnn::kFloat16
                         : x.type() == DataType::kBfloat16 ? dnn::kBfloat16
                                                           : dnn::kFloat32;
  Plan plan{
      Make(library_.create_images, library_.destroy_images), Make(library_.create_images, library_.destroy_images),
      Make(library_.create_filter, library_.destroy_filter), Make(library_.create_window, library_.destroy_window)};
  const std::vector<int> filter = SizesOf(weights);
  const int rank = static_cast<int>(filter.size());
  const auto describe = [&](dnn::Images images, const Tensor& tensor) {
    const std::vector<int> sizes = SizesOf(tensor);
    const Shape steps = DenseStrides(Shape(sizes.begin(), sizes.end()), ChannelsLast(rank));
    return library_.set_images(images, type, rank, sizes.data(), std::vector<int>(steps.begin(), steps.end()).data());
  };
  std::vector<int> pads, strides, dilations;
  for (const WindowAxis& axis : axes.size() == 1 ? WindowAxes{WindowAxis(), axes[0]} : axes) {
    pads.push_back(static_cast<int>(axis.pad_before));
    strides.push_back(static_cast<int>(axis.stride));
    dilations.push_back(static_cast<int>(axis.dilation));
  }
  const auto takes = [&](dnn::Status status) {
    if (!Declines(status)) library_.Check(status, "plan a convolution");
    return status == dnn::kSuccess;
  };
  const bool planned =
      takes(describe(plan.x.get(), x)) && takes(describe(plan.y.get(), y)) &&
      takes(library_.set_filter(plan.weights.get(), type, dnn::kChannelsLast, rank, filter.data())) &&
      takes(library_.set_window(plan.window.get(), rank - 2, pads.data(), strides.data(), dilations.data(),
                                dnn::kCrossCorrelation, dnn::kFloat32)) &&
      takes(library_.set_groups(plan.window.get(), static_cast<int>(x.dim(1) / weights.dim(1)))) &&
      takes(library_.set_math(plan.window.get(), tensor_cores ? dnn::kTensorCores : dnn::kPlainArithmetic)) &&
      takes(library_.workspace_size(handle_.get(), plan.x.get(), plan.weights.get(), plan.window.get(), plan.y.get(),
                                    dnn::kImplicitProduct, &plan.workspace_bytes));
  return planned ? std::optional(std::move(plan)) : std::nullopt;
}

bool DnnStream::Convolve(const DnnConvolution& convolution, Allocator& memory) {
  if (!Expressible(convolution)) return false;
  const Tensor& x = convolution.x;
  std::vector<int64_t> key = {static_cast<int64_t>(x.type()), convolution.tensor_cores,  x.dim(0), x.dim(1),
                              convolution.weights.dim(0),     convolution.weights.dim(1)};
  for (const WindowAxis& axis : convolution.axes) {
    key.insert(key.end(), {axis.input, axis.kernel, axis.stride, axis.dilation, axis.pad_before});
  }
  auto found = plans_.find(key);
  if (found == plans_.end()) {
    if (plans_.size() == kMostPlans) plans_.clear();
    found = plans_.emplace(std::move(key), MakePlan(convolution)).first;
  }
  std::optional<Plan>& plan = found->second;
  if (!plan) return false;
  Tensor workspace(DataType::kUint8, {static_cast<int64_t>(plan->workspace_bytes)}, memory), y = convolution.y;
  const float one = 1, zero = 0;
  const dnn::Status status = library_.convolve(handle_.get(), &one, plan->x.get(), x.raw(), plan->weights.get(),
                                               convolution.weights.raw(), plan->window.get(), dnn::kImplicitProduct,
                                               workspace.raw(), plan->workspace_bytes, &zero, plan->y.get(), y.raw());
  if (Declines(status)) {
    plan.reset();
    return false;
  }
  library_.Check(status, "convolve");
  return true;
}

}  // namespace ortolan::cuda
