// mma.m16n8k16 and ldmatrix, in the PTX ISA's own terms: which row and column each register of each lane holds.

#include "providers/cuda/kernels/tensor_core.cuh"

#include "device.h"
#include "machine.h"
#include "providers/cuda/kernels/common.cuh"

namespace ortolan::cuda {
namespace {

// Element i of a lane's fragment. Two share a register, and the lower half comes first.
template <class T>
float Element(const uint32_t* registers, int i) {
  using Raw = std::conditional_t<std::is_same_v<T, __half>, __half_raw, __nv_bfloat16_raw>;
  return static_cast<float>(T(Raw{static_cast<uint16_t>(registers[i / 2] >> (i % 2 * 16))}));
}

}  // namespace

template <class T>
void MultiplyTiles(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]) {
  const emulation::OfWarp& lanes = emulation::MeetWarp(kWholeWarp, {a[0], a[1], a[2], a[3], b[0], b[1]});
  const int group = threadIdx.x % kWarp / 4, member = threadIdx.x % 4;
  float left[2][16], right[16][2];  // Only the rows and columns that this lane's results need.
  for (int other = 0; other < 4; ++other) {
    for (int i = 0; i < 8; ++i) {
      const bool lower = !(i < 2 || (i >= 4 && i < 6));
      left[lower][other * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = Element<T>(lanes[4 * group + other].data(), i);
    }
    for (int side = 0; side < 2; ++side) {
      const uint32_t* const registers = lanes[4 * (member * 2 + side) + other].data() + 4;
      for (int i = 0; i < 4; ++i) right[other * 2 + (i & 1) + (i >= 2 ? 8 : 0)][side] = Element<T>(registers, i);
    }
  }
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) c[i] += left[i >= 2][k] * right[k][i & 1];
  }
}

template void MultiplyTiles<__half>(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]);
template void MultiplyTiles<__nv_bfloat16>(const uint32_t (&a)[4], const uint32_t (&b)[2], float (&c)[4]);

// Lanes 8 m to 8 m + 7 name the rows of matrix m. Transposed, a lane gets two rows of the column of its group.
void LoadRightTile(const void* row, uint32_t (&b)[2]) {
  const ptrdiff_t offset = static_cast<const char*>(row) - Shared<char>();
  if (offset < 0 || offset >= emulation::kMostShared || offset % 16 != 0) {
    emulation::Abort("ldmatrix needs rows in shared memory, aligned to 16 bytes");
  }
  const emulation::OfWarp& lanes = emulation::MeetWarp(kWholeWarp, {static_cast<uint32_t>(offset)});
  const int group = threadIdx.x % kWarp / 4, member = threadIdx.x % 4;
  for (int matrix = 0; matrix < 2; ++matrix) {
    uint16_t halves[2];
    for (int i = 0; i < 2; ++i) {
      std::memcpy(&halves[i], Shared<char>() + lanes[8 * matrix + 2 * member + i][0] + 2 * group, sizeof halves[i]);
    }
    b[matrix] = halves[0] | uint32_t{halves[1]} << 16;
  }
}

}  // namespace ortolan::cuda
