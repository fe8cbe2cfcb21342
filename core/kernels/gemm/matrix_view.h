#pragma once

#include <cstdint>

#include "kernels/index_range.h"

namespace ortolan {

// A matrix in someone else's memory. Strides count elements, and may be zero or negative.
template <class T>
struct BasicMatrixView {
  const T* data;
  int64_t rows, columns;
  int64_t row_stride, column_stride = 1;
};

using MatrixView = BasicMatrixView<float>;
using DoubleMatrixView = BasicMatrixView<double>;

template <class T>
BasicMatrixView<T> Block(const BasicMatrixView<T>& matrix, IndexRange rows, IndexRange columns) {
  return {matrix.data + rows.begin * matrix.row_stride + columns.begin * matrix.column_stride, rows.size(),
          columns.size(), matrix.row_stride, matrix.column_stride};
}

template <class T>
BasicMatrixView<T> Transposed(const BasicMatrixView<T>& matrix) {
  return {matrix.data, matrix.columns, matrix.rows, matrix.column_stride, matrix.row_stride};
}

template <class T>
bool HasDenseRows(const BasicMatrixView<T>& matrix) {
  return matrix.column_stride == 1 || matrix.columns <= 1;
}

// Where one product of a batch finds its operands and its result, in elements from those of the first.
struct BatchOffsets {
  int64_t a = 0, b = 0, c = 0;
};

// Some rows of a left-hand side and of the result, and which matrix of a stack they are multiplied by: in a mixture of
// experts, the tokens that chose one expert.
struct RowGroup {
  int64_t matrix;
  IndexRange rows;
};

}  // namespace ortolan
