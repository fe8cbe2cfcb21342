#pragma once

#include <vector>

#include "c/table/abi.h"
#include "c/values/value.h"

namespace ortolan::capi {

// Kept as the client gave it, so that it can be read back. Sessions read its dense form.
struct SparseTensor {
  // Throws if an index is wrong.
  Array ToDense() const;

  std::vector<int64_t> shape;
  OrtValue values;
  OrtSparseFormat format = OrtSparseFormat::kUndefined;
  Array indices;     // In CSR, the column of each value.
  Array row_starts;  // Only in CSR: where each row starts among the values, and then their number.
};

}  // namespace ortolan::capi
