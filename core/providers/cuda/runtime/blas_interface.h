#pragma once

// The part of cuBLAS's interface that is used, so that a build needs no cuBLAS. A test compares it with NVIDIA's
// header.

#include <cuda_runtime_api.h>
#include <library_types.h>

struct cublasContext;

namespace ortolan::cuda::blas {

using Handle = cublasContext*;

enum Status : int { kSuccess = 0, kAllocationFailed = 3, kInvalidValue = 7, kNotSupported = 15 };
enum Operation : int { kAsItIs = 0, kTransposed = 1 };
enum Compute : int { kFloat32 = 68, kTensorFloat32 = 77 };
enum Algorithm : int { kDefaultAlgorithm = -1 };
enum Math : int { kNoNarrowReductions = 16 };

using Create = Status(Handle* handle);
using Destroy = Status(Handle handle);
using SetStream = Status(Handle handle, cudaStream_t stream);
using SetMathMode = Status(Handle handle, Math mode);
using GetStatusName = const char*(Status status);
// c[m, n] = alpha op(a)[m, k] op(b)[k, n] + beta c, for each of `count` matrices that lie column by column.
using GemmStridedBatchedEx = Status(Handle handle, Operation a_operation, Operation b_operation, int m, int n, int k,
                                    const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_stride,
                                    const void* b, cudaDataType b_type, int ldb, long long b_stride, const void* beta,
                                    void* c, cudaDataType c_type, int ldc, long long c_stride, int count,
                                    Compute compute, Algorithm algorithm);

}  // namespace ortolan::cuda::blas
