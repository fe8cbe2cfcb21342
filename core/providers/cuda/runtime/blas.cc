#include "providers/cuda/runtime/blas.h"

#include "base/error.h"
#include "providers/cuda/runtime/nvidia_library.h"

namespace ortolan::cuda {

Blas::Blas() {
  constexpr int kVersion = CUDART_VERSION / 1000;
  try {
    const NvidiaLibrary library(Format("libcublas.so.{}", kVersion), Format("cu{}", kVersion));
    library.Find(create, "cublasCreate_v2");
    library.Find(destroy, "cublasDestroy_v2");
    library.Find(set_stream, "cublasSetStream_v2");
    library.Find(set_math_mode, "cublasSetMathMode");
    library.Find(status_name, "cublasGetStatusName");
    library.Find(multiply, "cublasGemmStridedBatchedEx");
  } catch (const Error& error) {
    Fail(ErrorCode::kFail, "it needs cuBLAS {}: install \"ortolan[cuda]\", or put its folder on LD_LIBRARY_PATH ({})",
         kVersion, error.message());
  }
}

void Blas::Check(blas::Status status, std::string_view doing) const {
  if (status == blas::kSuccess) return;
  Fail(status == blas::kAllocationFailed ? ErrorCode::kOutOfMemory : ErrorCode::kFail, "cuBLAS failed to {}: {}", doing,
       std::string_view(status_name(status)));
}

}  // namespace ortolan::cuda
