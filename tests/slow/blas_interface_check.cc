// Compiles only if the provider's own declarations of cuBLAS agree with NVIDIA's header.

#include <cublas_v2.h>

#include <type_traits>

#include "providers/cuda/runtime/blas_interface.h"

namespace {

using namespace ortolan::cuda::blas;

template <class Ours>
struct Theirs : std::type_identity<Ours> {};
template <class Ours, class Enum>
struct SameSize : std::enable_if<sizeof(Ours) == sizeof(Enum), Enum> {};

template <>
struct Theirs<Status> : SameSize<Status, cublasStatus_t> {};
template <>
struct Theirs<Operation> : SameSize<Operation, cublasOperation_t> {};
template <>
struct Theirs<Compute> : SameSize<Compute, cublasComputeType_t> {};
template <>
struct Theirs<Algorithm> : SameSize<Algorithm, cublasGemmAlgo_t> {};
template <>
struct Theirs<Math> : SameSize<Math, cublasMath_t> {};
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

static_assert(Declares<Create>(cublasCreate_v2) && Declares<Destroy>(cublasDestroy_v2));
static_assert(Declares<SetStream>(cublasSetStream_v2) && Declares<SetMathMode>(cublasSetMathMode));
static_assert(Declares<GetStatusName>(cublasGetStatusName));
static_assert(Declares<GemmStridedBatchedEx>(cublasGemmStridedBatchedEx));

static_assert(Equals(kSuccess, CUBLAS_STATUS_SUCCESS) && Equals(kAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED));
static_assert(Equals(kInvalidValue, CUBLAS_STATUS_INVALID_VALUE) && Equals(kNotSupported, CUBLAS_STATUS_NOT_SUPPORTED));
static_assert(Equals(kAsItIs, CUBLAS_OP_N) && Equals(kTransposed, CUBLAS_OP_T));
static_assert(Equals(kFloat32, CUBLAS_COMPUTE_32F) && Equals(kTensorFloat32, CUBLAS_COMPUTE_32F_FAST_TF32));
static_assert(Equals(kDefaultAlgorithm, CUBLAS_GEMM_DEFAULT));
static_assert(Equals(kNoNarrowReductions, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));

}  // namespace
