#include "ops/index/locators.h"

#include <algorithm>

#include "ops/common/tensors.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

// Converts the indices without expanding an axis along which they are broadcast.
Tensor AsInt64(const Context& context, const Tensor& indices) {
  if (indices.type() == DataType::kInt64) return indices;
  Shape distinct = indices.shape();
  for (size_t axis = 0; axis < distinct.size(); ++axis) {
    if (indices.strides()[axis] == 0) distinct[axis] = 1;
  }
  return Converted(context, indices.Strided(distinct, indices.strides()), DataType::kInt64)
      .BroadcastTo(indices.shape());
}

}  // namespace

void RefuseIndex(int64_t index, int64_t size, Quoted tensor) {
  Require(size > 0, "index {} is outside {}, which is empty along that axis", index, tensor);
  Refuse("index {} is outside {}..{} of {}", index, index < 0 ? -size : 0, size - 1, tensor);
}

void ElementLocator::Check(const Shapes& io, int64_t axis) {
  RequireIndices(io, 1);
  const Dims &data = io.Shape(0), &indices = io.Shape(1);
  const auto along = static_cast<size_t>(NormalizeAxis(axis, io.Rank(0)));
  bool fits = indices.size() == data.size();
  for (size_t i = 0; fits && i < data.size(); ++i) fits = i == along || MayBeAtLeast(data[i], indices[i]);
  Require(fits, "indices of shape {} do not fit {}: they need its rank, and only axis {} may be larger", indices,
          io.In(0), axis);
}

ElementLocator::ElementLocator(const Call& call, const Tensor& data, int64_t axis)
    : indices_(AsInt64(call.context(), call.In(1))),
      strides_(data.strides()),
      axis_size_(data.dim(axis)),
      axis_stride_(std::exchange(strides_[NormalizeAxis(axis, data.rank())], 0)),
      name_(call.Name(0)) {}

void ElementLocator::LocateRow(const int64_t* indices, int64_t index_step, int64_t base,
                               std::span<int64_t> offsets) const {
  const int64_t size = axis_size_, stride = axis_stride_, step = strides_.back(), count = std::ssize(offsets);
  // Checks a row of indices without branches, so that it vectorises: the sign bit stays clear only if all are in range.
  if (index_step == 1 && stride == 1 && step == 0) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto index = static_cast<uint64_t>(indices[i]);
      signs |= index | (size - 1 - index);
      offsets[i] = static_cast<int64_t>(base + index);
    }
    if (static_cast<int64_t>(signs) >= 0) return;
  }
  for (int64_t i = 0; i < count; ++i) {
    offsets[i] = base + i * step + Position(indices[i * index_step], size, name_) * stride;
  }
}

void ElementLocator::operator()(int64_t first, std::span<int64_t> offsets) const {
  const Shape &shape = indices_.shape(), &index_strides = indices_.strides();
  const size_t last = shape.size() - 1;
  int64_t coordinates[kMaxRank], read = 0, base = 0;
  const auto move = [&](size_t axis, int64_t steps) {
    coordinates[axis] += steps;
    read += steps * index_strides[axis];
    base += steps * strides_[axis];
  };
  for (size_t axis = last + 1; axis-- > 0; first /= shape[axis]) {
    coordinates[axis] = 0;
    move(axis, first % shape[axis]);
  }
  while (!offsets.empty()) {
    const int64_t count = std::min<int64_t>(shape[last] - coordinates[last], std::ssize(offsets));
    LocateRow(indices_.data<int64_t>() + read, index_strides[last], base, offsets.first(count));
    offsets = offsets.subspan(count);
    move(last, count);
    for (size_t axis = last; axis > 0 && coordinates[axis] == shape[axis]; --axis) {
      move(axis, -shape[axis]);
      move(axis - 1, 1);
    }
  }
}

Dims TupleLocator::ListShape(const Shapes& io, int64_t batch_axes) {
  RequireIndices(io, 1);
  const Dims &data = io.Shape(0), &indices = io.Shape(1);
  Require(!indices.empty(), "the indices need at least one axis");
  Require(batch_axes >= 0 && batch_axes < io.Rank(1) && batch_axes <= io.Rank(0),
          "batch_dims {} is out of range for {} and {}", batch_axes, io.In(0), io.In(1));
  for (int64_t axis = 0; axis < batch_axes; ++axis) {
    Require(MayEqual(data[axis], indices[axis]), "the batches of {} and {} differ", io.In(0), io.In(1));
  }
  const int64_t coordinates = io.Known(indices.back());
  Require(coordinates >= 0 && coordinates <= io.Rank(0) - batch_axes, "indices of {} coordinates do not fit {}",
          coordinates, io.In(0));
  Dims shape(indices.begin(), indices.end() - 1);
  shape.append(data.begin() + batch_axes + coordinates, data.end());
  return shape;
}

TupleLocator::TupleLocator(const Call& call, const Tensor& data, int64_t batch_axes)
    : indices_(Converted(call.context(), call.In(1), DataType::kInt64)),
      sizes_(data.shape().begin() + batch_axes, data.shape().begin() + batch_axes + indices_.dim(-1)),
      strides_(data.strides().begin() + batch_axes, data.strides().begin() + batch_axes + indices_.dim(-1)),
      length_(data.SizeOfAxes(batch_axes + indices_.dim(-1), data.rank())),
      rows_per_batch_(indices_.SizeOfAxes(batch_axes, indices_.rank() - 1)),
      batch_stride_(data.SizeOfAxes(batch_axes, data.rank())),
      name_(call.Name(0)) {}

void TupleLocator::operator()(int64_t first, std::span<int64_t> offsets) const {
  const int64_t* index = indices_.data<int64_t>() + first * std::ssize(sizes_);
  int64_t base = first / rows_per_batch_ * batch_stride_, row = first % rows_per_batch_;
  for (int64_t& offset : offsets) {
    int64_t sum = base;
    for (size_t axis = 0; axis < sizes_.size(); ++axis) sum += Position(*index++, sizes_[axis], name_) * strides_[axis];
    offset = sum;
    if (++row < rows_per_batch_) continue;
    row = 0;
    base += batch_stride_;
  }
}

}  // namespace ortolan
