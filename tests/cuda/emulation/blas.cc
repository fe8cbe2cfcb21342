// The calls of cuBLAS that the provider makes, with the checks that its manual lists.

#include <algorithm>
#include <type_traits>
#include <vector>

#include "elements.h"
#include "machine.h"
#include "providers/cuda/runtime/blas_interface.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
};

using namespace ortolan::cuda::blas;

namespace {

// op(x), which has `rows` and `columns`. As it is stored, element (i, j) lies at i + j leading.
struct Matrices {
  const void* data;
  cudaDataType type;
  Operation operation;
  int rows, columns, leading;
  long long stride;

  long long Place(int matrix, int row, int column) const {
    if (operation == kTransposed) std::swap(row, column);
    return matrix * stride + row + static_cast<long long>(column) * leading;
  }

  bool HasValidLeading() const { return leading >= std::max(1, operation == kAsItIs ? rows : columns); }

  bool LiesOnDevice(int count) const {
    const size_t size = emulation::SizeOf(type);
    return stride >= 0 && emulation::OnCurrentDevice(data, (Place(count - 1, rows - 1, columns - 1) + 1) * size);
  }

  std::vector<float> Read(int matrix) const {
    std::vector<float> values;
    for (int column = 0; column < columns; ++column) {
      for (int row = 0; row < rows; ++row) {
        values.push_back(emulation::ReadElement(type, data, Place(matrix, row, column)));
      }
    }
    return values;
  }
};

void MultiplyOne(const Matrices& a, const Matrices& b, const Matrices& c, void* results, int matrix, float alpha) {
  const std::vector<float> left = a.Read(matrix), right = b.Read(matrix);
  for (int column = 0; column < c.columns; ++column) {
    for (int row = 0; row < c.rows; ++row) {
      float sum = 0;
      for (int k = 0; k < a.columns; ++k) sum += left[row + k * a.rows] * right[k + column * b.rows];
      emulation::WriteElement(c.type, results, c.Place(matrix, row, column), alpha * sum);
    }
  }
}

}  // namespace

extern "C" {

Create cublasCreate_v2;
Destroy cublasDestroy_v2;
SetStream cublasSetStream_v2;
SetMathMode cublasSetMathMode;
GetStatusName cublasGetStatusName;
GemmStridedBatchedEx cublasGemmStridedBatchedEx;

Status cublasCreate_v2(Handle* handle) {
  if (emulation::Sabotaged("cublasCreate")) return kAllocationFailed;
  *handle = new cublasContext;
  emulation::Count("cuBLAS handles");
  return kSuccess;
}

Status cublasDestroy_v2(Handle handle) {
  delete handle;
  emulation::Count("cuBLAS handles", -1);
  return kSuccess;
}

Status cublasSetStream_v2(Handle handle, cudaStream_t stream) {
  handle->stream = stream;
  return kSuccess;
}

Status cublasSetMathMode(Handle /*handle*/, Math /*mode*/) { return kSuccess; }

const char* cublasGetStatusName(Status status) {
  if (status == kAllocationFailed) return "CUBLAS_STATUS_ALLOC_FAILED";
  return status == kNotSupported ? "CUBLAS_STATUS_NOT_SUPPORTED" : "CUBLAS_STATUS_INVALID_VALUE";
}

Status cublasGemmStridedBatchedEx(Handle handle, Operation a_operation, Operation b_operation, int m, int n, int k,
                                  const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride,
                                  const void* b, cudaDataType b_type, int ldb, long long b_stride, const void* beta,
                                  void* c, cudaDataType c_type, int ldc, long long c_stride, int count, Compute compute,
                                  Algorithm /*algorithm*/) {
  const Matrices left{a, a_type, a_operation, m, k, lda, a_stride}, right{b, b_type, b_operation, k, n, ldb, b_stride};
  const Matrices result{c, c_type, kAsItIs, m, n, ldc, c_stride};
  if (std::min({m, n, k, count}) < 0 || !left.HasValidLeading() || !right.HasValidLeading() ||
      !result.HasValidLeading()) {
    return kInvalidValue;
  }
  const bool halves = a_type != CUDA_R_32F && compute == kFloat32 && (c_type == a_type || c_type == CUDA_R_32F),
             floats = a_type == CUDA_R_32F && c_type == CUDA_R_32F;
  if (emulation::Sabotaged("cublasGemmStridedBatchedEx") || a_type != b_type || !(halves || floats))
    return kNotSupported;
  if (std::min({m, n, k, count}) == 0 || *static_cast<const float*>(beta) != 0) {
    emulation::Abort("empty products, and sums into c, are not emulated");
  }
  if (!left.LiesOnDevice(count) || !right.LiesOnDevice(count) || !result.LiesOnDevice(count)) {
    emulation::Abort("a matrix of a product is not on the device");
  }
  if (compute == kTensorFloat32) emulation::Count("TF32 products");
  const auto work = [=, factor = *static_cast<const float*>(alpha)] {
    for (int matrix = 0; matrix < count; ++matrix) MultiplyOne(left, right, result, c, matrix, factor);
  };
  return emulation::Enqueue(handle->stream, work) == cudaSuccess ? kSuccess : kInvalidValue;
}

}  // extern "C"
