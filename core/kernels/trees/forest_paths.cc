#include "kernels/trees/forest_paths.h"

#include <algorithm>

namespace ortolan {

template <class Real>
void Paths::MakeKeys(const Real* x, int64_t rows, int64_t row_size, OrderKey<Real>* groups) const {
  using Key = OrderKey<Real>;
  for (int64_t first = 0; first < rows; first += kInterleaved) {
    const Real* lanes[kInterleaved];
    for (int i = 0; i < kInterleaved; ++i) lanes[i] = x + std::min(first + i, rows - 1) * row_size;
    groups = std::fill_n(groups, kInterleaved, 0);
    for (const Column column : layout_.columns.In(data_)) {
      const Key missing = column.missing_above != 0 ? ~Key{0} : 0;
      Real values[kInterleaved];
#pragma GCC unroll 8
      for (int i = 0; i < kInterleaved; ++i) values[i] = lanes[i][column.feature];
      for (int i = 0; i < kInterleaved; ++i) {
        const Key present = -static_cast<Key>(values[i] == values[i]);
        groups[i] = (KeyOf(values[i]) & present) | (missing & ~present);
      }
      groups += kInterleaved;
    }
  }
}

template void Paths::MakeKeys(const float*, int64_t, int64_t, uint32_t*) const;
template void Paths::MakeKeys(const double*, int64_t, int64_t, uint64_t*) const;

}  // namespace ortolan
