#pragma once

// The first way to keep sums in int16 exact (see int8_kernels.h), and the one for any input.
//
// Four products of uint8 inputs fit an int16 if the positive weights among the four total at most 128, and so do the
// negative ones. Most trained weights are that small. Whatever exceeds the bound is an outlier: it is taken out of the
// panel, and the kernel adds its product afterwards from a sparse list. For example:
//
//     weights that share an int16     90   -20    70    10
//     left in the panel               90   -20    38     0
//     outliers                                    32    10

#include <vector>

#include "kernels/gemm/int8_kernels.h"

namespace ortolan {

// The outliers of one panel, as Int8Outliers has them.
struct OutlierList {
  OutlierList() = default;
  // Takes the outliers out of a panel that has `vectors` of `lanes` columns, and `runs` of `run_words` rows.
  OutlierList(uint32_t* panel, int lanes, int64_t vectors, int64_t runs, int64_t run_words);

  std::vector<int64_t> starts;  // One for each vector.
  std::vector<Int8Outlier> entries;
  std::vector<int8_t> values;
};

}  // namespace ortolan
