#pragma once

// Two operations that a whole warp runs together. Where a thread's lane is 4 group + member, "a pair" is the two 16-bit
// elements at 2 member and 2 member + 1 of an axis. See "Warp Level Matrix Multiply-Accumulate" in the PTX ISA.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace ortolan::cuda {

// c[16, 8] += a[16, 16] b[16, 8], where a and b are of type T. A thread holds
//   of a, the pairs of columns in the rows `group` and `group` + 8, and then the same 8 columns on;
//   of b, the pair of rows in column `group`, and then the same 8 rows on;
//   of c, the pairs of columns in the rows `group` and `group` + 8.
template <class T>
__device__ void MultiplyTiles(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]);

// Reads such a b from shared memory. Each of the first 16 lanes names a row, aligned to 16 bytes.
__device__ void LoadRightTile(const void* row, uint32_t (&b)[2]);

#ifdef __CUDACC__
template <class T>
__device__ void MultiplyTiles(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, __half>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
#else
  // Turing takes half the depth at a time. It has no bfloat16, and the provider claims no such node there.
  if constexpr (!std::is_same_v<T, __half>) __trap();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(b[half]));
  }
#endif
}

__device__ __forceinline__ void LoadRightTile(const void* row, uint32_t (&b)[2]) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
               : "=r"(b[0]), "=r"(b[1])
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))
               : "memory");
}
#endif

}  // namespace ortolan::cuda
