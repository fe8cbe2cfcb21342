#include "providers/cuda/runtime/blas.h"

#include <memory>

#include "base/error.h"
#include "base/shared_library.h"

namespace ortolan::cuda {
namespace {

constexpr int kMajorVersion = CUDART_VERSION / 1000;

std::unique_ptr<SharedLibrary> Open() {
  const std::string file = Format("libcublas.so.{}", kMajorVersion), self = SharedLibrary::PathBesideSelf("");
  const std::string packages = self.substr(0, self.rfind('/') + 1) + "..";
  const std::string wheel = kMajorVersion < 13 ? "cublas" : Format("cu{}", kMajorVersion);
  std::string reason;
  for (const std::string& path : {self.empty() ? file : Format("{}/nvidia/{}/lib/{}", packages, wheel, file), file}) {
    try {
      return std::make_unique<SharedLibrary>(path);
    } catch (const Error& error) {
      reason = error.message();
    }
  }
  Fail(ErrorCode::kFail, "it needs cuBLAS {}: install \"ortolan[cuda]\", or put its folder on LD_LIBRARY_PATH ({})",
       kMajorVersion, reason);
}

}  // namespace

Blas::Blas() {
  const std::unique_ptr<SharedLibrary> library = Open();
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(library->Find(name));
    if (function == nullptr) Fail(ErrorCode::kFail, "this cuBLAS lacks {}", std::string_view(name));
  };
  find(create, "cublasCreate_v2");
  find(destroy, "cublasDestroy_v2");
  find(set_stream, "cublasSetStream_v2");
  find(set_math_mode, "cublasSetMathMode");
  find(status_name, "cublasGetStatusName");
  find(multiply, "cublasGemmStridedBatchedEx");
  library->Abandon();
}

void Blas::Check(blas::Status status, std::string_view doing) const {
  if (status == blas::kSuccess) return;
  Fail(status == blas::kAllocationFailed ? ErrorCode::kOutOfMemory : ErrorCode::kFail, "cuBLAS failed to {}: {}", doing,
       std::string_view(status_name(status)));
}

}  // namespace ortolan::cuda
