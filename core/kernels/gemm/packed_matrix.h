#pragma once

#include <cstdint>

#include "kernels/gemm/gemm.h"

// A packed matrix as a table, whose entries are its columns.
namespace ortolan {

// Whether ReadColumn gives the very bits of `matrix`. Gives up at the first difference.
bool Holds(const Context& context, const PackedMatrix& packed, const MatrixView& matrix);

// Only for a matrix that Holds another.
void ReadColumn(const PackedMatrix& packed, int64_t column, float* to);

}  // namespace ortolan
