#include "kernels/gemm/int16_kernels.h"

#include "kernels/gemm/broadcast_kernel.h"
#include "kernels/simd/bytes.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

struct Int16Format {
  struct Input {
    int16_t pair[2];
  };
  using Weight = uint32_t;
  using Sum = int32_t;

  static Vec Broadcast(const Input* from) { return (Vec)SplatWord(from); }
  static Vec Read(const uint32_t* from) { return (Vec)LoadWords(from); }
  static Vec Add(Vec a, Vec b) { return (Vec)((Words)a + (Words)b); }
  static Vec AddProduct(Vec a, Vec b, Vec sum) { return Add(sum, (Vec)MultiplyPairs((Words)a, (Words)b)); }
};

constexpr MicroKernel kKernel = BroadcastKernel<Int16Format>::Describe(2);

template <class Int8>
void PackAs(const BasicMatrixView<uint8_t>& block, const int32_t* __restrict zeros, uint32_t* __restrict to) {
  const int64_t columns = Min<int64_t>(block.columns, kKernel.tile_columns);
  for (int64_t k = 0; k < block.rows; k += 2, to += kKernel.tile_columns) {
    const bool alone = k + 1 == block.rows;
    const Int8* __restrict even = reinterpret_cast<const Int8*>(block.data) + k * block.row_stride;
    const Int8* __restrict odd = alone ? even : even + block.row_stride;
    const uint32_t mask = alone ? 0xffff : 0xffffffff;
    for (int64_t j = 0; j < columns; ++j) to[j] = (((even[j] - zeros[j]) & 0xffff) | (odd[j] - zeros[j]) << 16) & mask;
    for (int64_t j = columns; j < kKernel.tile_columns; ++j) to[j] = 0;
  }
}

void PackRight(const BasicMatrixView<uint8_t>& block, bool is_signed, const int32_t* zeros, uint32_t* to) {
  (is_signed ? PackAs<int8_t> : PackAs<uint8_t>)(block, zeros, to);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int16Kernels& CompiledFor<Int16Kernels, ORTOLAN_ISA::kIsa>() {
  static constexpr Int16Kernels kFamily = {ORTOLAN_ISA::kKernel, ORTOLAN_ISA::PackRight};
  return kFamily;
}

}  // namespace ortolan
