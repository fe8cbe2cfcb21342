// Compiles only if the provider's own declarations of cuBLAS, cuDNN and NVML agree with NVIDIA's headers.

#include <cublas_v2.h>
#include <cudnn.h>
#include <nvml.h>

#include <type_traits>

#include "providers/cuda/runtime/blas_interface.h"
#include "providers/cuda/runtime/dnn_interface.h"
#include "providers/cuda/runtime/nvml_interface.h"

namespace {

using namespace ortolan::cuda;

template <class Ours>
struct Theirs : std::type_identity<Ours> {};
template <class Ours, class Enum>
struct SameSize : std::enable_if<sizeof(Ours) == sizeof(Enum), Enum> {};

template <>
struct Theirs<blas::Status> : SameSize<blas::Status, cublasStatus_t> {};
template <>
struct Theirs<blas::Operation> : SameSize<blas::Operation, cublasOperation_t> {};
template <>
struct Theirs<blas::Compute> : SameSize<blas::Compute, cublasComputeType_t> {};
template <>
struct Theirs<blas::Algorithm> : SameSize<blas::Algorithm, cublasGemmAlgo_t> {};
template <>
struct Theirs<blas::Math> : SameSize<blas::Math, cublasMath_t> {};
template <>
struct Theirs<dnn::Status> : SameSize<dnn::Status, cudnnStatus_t> {};
template <>
struct Theirs<dnn::Type> : SameSize<dnn::Type, cudnnDataType_t> {};
template <>
struct Theirs<dnn::Layout> : SameSize<dnn::Layout, cudnnTensorFormat_t> {};
template <>
struct Theirs<dnn::Mode> : SameSize<dnn::Mode, cudnnConvolutionMode_t> {};
template <>
struct Theirs<dnn::Math> : SameSize<dnn::Math, cudnnMathType_t> {};
template <>
struct Theirs<dnn::Algorithm> : SameSize<dnn::Algorithm, cudnnConvolutionFwdAlgo_t> {};
template <>
struct Theirs<nvml::Status> : SameSize<nvml::Status, nvmlReturn_t> {};
template <class Result, class... Arguments>
struct Theirs<Result(Arguments...)>
    : std::type_identity<typename Theirs<Result>::type(typename Theirs<Arguments>::type...)> {};

template <class Ours>
constexpr bool Declares(typename Theirs<Ours>::type* /*function*/) {
  return true;
}

template <class Ours>
constexpr bool Equals(Ours ours, typename Theirs<Ours>::type theirs) {
  return static_cast<int>(ours) == static_cast<int>(theirs);
}

static_assert(Declares<blas::Create>(cublasCreate_v2));
static_assert(Declares<blas::Destroy>(cublasDestroy_v2));
static_assert(Declares<blas::SetStream>(cublasSetStream_v2));
static_assert(Declares<blas::SetMathMode>(cublasSetMathMode));
static_assert(Declares<blas::GetStatusName>(cublasGetStatusName));
static_assert(Declares<blas::GemmStridedBatchedEx>(cublasGemmStridedBatchedEx));
static_assert(Equals(blas::kSuccess, CUBLAS_STATUS_SUCCESS));
static_assert(Equals(blas::kAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED));
static_assert(Equals(blas::kInvalidValue, CUBLAS_STATUS_INVALID_VALUE));
static_assert(Equals(blas::kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED));
static_assert(Equals(blas::kAsItIs, CUBLAS_OP_N));
static_assert(Equals(blas::kTransposed, CUBLAS_OP_T));
static_assert(Equals(blas::kFloat32, CUBLAS_COMPUTE_32F));
static_assert(Equals(blas::kTensorFloat32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(Equals(blas::kDefaultAlgorithm, CUBLAS_GEMM_DEFAULT));
static_assert(Equals(blas::kNoNarrowReductions, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));

static_assert(Declares<dnn::GetCudartVersion>(cudnnGetCudartVersion));
static_assert(Declares<dnn::GetErrorString>(cudnnGetErrorString));
static_assert(Declares<dnn::Create<dnn::Handle>>(cudnnCreate));
static_assert(Declares<dnn::Destroy<dnn::Handle>>(cudnnDestroy));
static_assert(Declares<dnn::Create<dnn::Images>>(cudnnCreateTensorDescriptor));
static_assert(Declares<dnn::Destroy<dnn::Images>>(cudnnDestroyTensorDescriptor));
static_assert(Declares<dnn::Create<dnn::Filter>>(cudnnCreateFilterDescriptor));
static_assert(Declares<dnn::Destroy<dnn::Filter>>(cudnnDestroyFilterDescriptor));
static_assert(Declares<dnn::Create<dnn::Window>>(cudnnCreateConvolutionDescriptor));
static_assert(Declares<dnn::Destroy<dnn::Window>>(cudnnDestroyConvolutionDescriptor));
static_assert(Declares<dnn::SetStream>(cudnnSetStream));
static_assert(Declares<dnn::SetImages>(cudnnSetTensorNdDescriptor));
static_assert(Declares<dnn::SetFilter>(cudnnSetFilterNdDescriptor));
static_assert(Declares<dnn::SetWindow>(cudnnSetConvolutionNdDescriptor));
static_assert(Declares<dnn::SetGroups>(cudnnSetConvolutionGroupCount));
static_assert(Declares<dnn::SetMath>(cudnnSetConvolutionMathType));
static_assert(Declares<dnn::GetWorkspaceSize>(cudnnGetConvolutionForwardWorkspaceSize));
static_assert(Declares<dnn::Convolve>(cudnnConvolutionForward));
static_assert(Equals(dnn::kSuccess, CUDNN_STATUS_SUCCESS));
static_assert(Equals(dnn::kBadParameter, CUDNN_STATUS_BAD_PARAM));
static_assert(Equals(dnn::kNotSupported, CUDNN_STATUS_NOT_SUPPORTED));
static_assert(Equals(dnn::kDeviceAllocationFailed, CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED));
static_assert(Equals(dnn::kFloat32, CUDNN_DATA_FLOAT));
static_assert(Equals(dnn::kFloat16, CUDNN_DATA_HALF));
static_assert(Equals(dnn::kBfloat16, CUDNN_DATA_BFLOAT16));
static_assert(Equals(dnn::kChannelsLast, CUDNN_TENSOR_NHWC));
static_assert(Equals(dnn::kCrossCorrelation, CUDNN_CROSS_CORRELATION));
static_assert(Equals(dnn::kTensorCores, CUDNN_TENSOR_OP_MATH));
static_assert(Equals(dnn::kPlainArithmetic, CUDNN_FMA_MATH));
static_assert(Equals(dnn::kImplicitProduct, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM));

static_assert(Declares<nvml::Init>(nvmlInit_v2));
static_assert(Declares<nvml::Shutdown>(nvmlShutdown));
static_assert(Declares<nvml::GetCudaDriverVersion>(nvmlSystemGetCudaDriverVersion_v2));
static_assert(Declares<nvml::GetCount>(nvmlDeviceGetCount_v2));
static_assert(Declares<nvml::GetHandle>(nvmlDeviceGetHandleByIndex_v2));
static_assert(Declares<nvml::GetCapability>(nvmlDeviceGetCudaComputeCapability));
static_assert(Equals(nvml::kSuccess, NVML_SUCCESS));

}  // namespace
