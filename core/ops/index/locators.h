#pragma once

// Index checking and offset computation, shared by each gather operator and its scatter.

#include <span>

#include "graph/call.h"
#include "graph/shapes.h"

namespace ortolan {

[[noreturn]] void RefuseIndex(int64_t index, int64_t size, Quoted tensor);

// Counts a negative index from the end. Throws if it is outside the axis.
inline int64_t Position(int64_t index, int64_t size, const Quoted& tensor) {
  const int64_t position = index < 0 ? index + size : index;
  if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(size)) RefuseIndex(index, size, tensor);
  return position;
}

// Each index in input 1 names an element of input 0: the one at its own coordinates, except along `axis`.
class ElementLocator {
 public:
  static void Check(const Shapes& io, int64_t axis);

  // `data` has the shape of input 0. It and the indices may have any strides.
  ElementLocator(const Call& call, const Tensor& data, int64_t axis);

  void operator()(int64_t first, std::span<int64_t> offsets) const;

 private:
  void LocateRow(const int64_t* indices, int64_t index_step, int64_t base, std::span<int64_t> offsets) const;

  Tensor indices_;
  Shape strides_;  // Those of the data, with 0 along the axis.
  int64_t axis_size_, axis_stride_;
  Quoted name_;
};

// Each row of input 1 holds the coordinates of a slice of input 0, after the axes of a batch that they share.
class TupleLocator {
 public:
  // The shape of all those slices together.
  static Dims ListShape(const Shapes& io, int64_t batch_axes);

  // `data` has the shape of input 0. It and the indices are dense.
  TupleLocator(const Call& call, const Tensor& data, int64_t batch_axes);

  int64_t length() const { return length_; }
  void operator()(int64_t first, std::span<int64_t> offsets) const;

 private:
  Tensor indices_;
  Shape sizes_, strides_;  // Of the axes that a row has coordinates for.
  int64_t length_, rows_per_batch_, batch_stride_;
  Quoted name_;
};

}  // namespace ortolan
