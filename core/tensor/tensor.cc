#include "tensor/tensor.h"

#include <cstring>
#include <numeric>

#include "base/error.h"
#include "tensor/deferred.h"

namespace ortolan {

// Out of line, since every operator would otherwise compile its own copies.
Tensor::Tensor() = default;
Tensor::Tensor(const Tensor&) = default;
Tensor::Tensor(Tensor&&) noexcept = default;
Tensor& Tensor::operator=(const Tensor&) = default;
Tensor& Tensor::operator=(Tensor&&) noexcept = default;
Tensor::~Tensor() = default;

Tensor::Tensor(DataType type, Shape shape, Allocator& allocator)
    : size_(ElementCount(shape)), type_(type), shape_(std::move(shape)), strides_(DenseStrides(shape_)) {
  Require(type != DataType::kUnknown, "a tensor needs an element type");
  buffer_ = std::make_shared<Buffer>(allocator, BlockSize(size_ * SizeOf(type)), type == DataType::kString);
  data_ = buffer_->data();
}

Tensor::Tensor(DataType type, Shape shape, std::span<const int64_t> order, Allocator& allocator)
    : Tensor(type, std::move(shape), allocator) {
  SetLayout(shape_, DenseStrides(shape_, order));
}

Tensor Tensor::Borrow(DataType type, Shape shape, const void* data, std::shared_ptr<const void> owner,
                      const Device* device) {
  Tensor tensor;
  tensor.type_ = type;
  tensor.size_ = ElementCount(shape);
  tensor.strides_ = DenseStrides(shape);
  tensor.shape_ = std::move(shape);
  tensor.buffer_ = std::make_shared<Buffer>(data, BlockSize(tensor.size_ * SizeOf(type)), std::move(owner), device);
  tensor.data_ = tensor.buffer_->data();
  return tensor;
}

Tensor Tensor::Defer(DataType type, Shape shape, const std::shared_ptr<Deferred>& elements) {
  Tensor tensor = Borrow(type, std::move(shape), nullptr, nullptr);
  tensor.buffer_ = std::make_shared<Buffer>(tensor.bytes(), elements);
  return tensor;
}

int64_t Tensor::SizeOfAxes(int64_t begin, int64_t end) const {
  Require(begin >= 0 && end <= rank(), "needs more axes than {} has", *this);
  int64_t product = 1;
  for (int64_t axis = begin; axis < end; ++axis) product *= shape_[axis];
  return product;
}

std::optional<Shape> Tensor::DenseOrder() const {
  Shape order(shape_.size());
  std::iota(order.begin(), order.end(), 0);
  if (dense_) return order;
  std::ranges::sort(order, [&](int64_t a, int64_t b) { return std::pair(strides_[b], a) < std::pair(strides_[a], b); });
  const Shape expected = DenseStrides(shape_, order);
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] != 1 && strides_[axis] != expected[axis]) return std::nullopt;
  }
  return order;
}

Tensor Tensor::Clone() const {
  Tensor clone(type_, shape_);
  if (type_ == DataType::kString) {
    std::ranges::copy(values<std::string>(), clone.data<std::string>());
  } else {
    std::copy_n(raw(), DenseSize() * SizeOf(type_), clone.data_);
  }
  return clone;
}

Tensor Tensor::Strided(Shape shape, Shape strides, int64_t offset) const {
  Tensor view;
  view.buffer_ = buffer_;
  view.type_ = type_;
  view.SetLayout(std::move(shape), std::move(strides));
  const bool moves = offset != 0 && view.size_ != 0;
  view.data_ = moves ? const_cast<std::byte*>(raw()) + offset * static_cast<int64_t>(SizeOf(type_)) : data_;
  return view;
}

Tensor Tensor::Permuted(std::span<const int64_t> order) const {
  Require(order.size() == shape_.size(), "cannot put the axes of {} in the order {}", *this, order);
  Shape shape, strides;
  for (const int64_t axis : NormalizeAxes(order, rank())) {
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  return Strided(std::move(shape), std::move(strides));
}

Tensor Tensor::Sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  axis = NormalizeAxis(axis, rank());
  if (count <= 1) step = 1;
  if (count == 0) start = 0;
  const auto inside = [&](__int128 index) { return index >= 0 && index < shape_[axis]; };
  Require(count == 0 || (count > 0 && inside(start) && inside(start + __int128{count - 1} * step)),
          "cannot take {} elements from index {} of axis {} of {}", count, start, axis, *this);
  Shape shape = shape_, strides = strides_;
  shape[axis] = count;
  strides[axis] *= step;
  return Strided(std::move(shape), std::move(strides), start * strides_[axis]);
}

Tensor Tensor::BroadcastTo(const Shape& shape) const {
  Require(shape.size() >= shape_.size(), "cannot broadcast {} to {}", *this, shape);
  Shape strides(shape.size(), 0);
  const size_t added = shape.size() - shape_.size();
  for (size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == 1) continue;
    Require(shape_[axis] == shape[added + axis], "cannot broadcast {} to {}", *this, shape);
    strides[added + axis] = strides_[axis];
  }
  return Strided(shape, std::move(strides));
}

Tensor Tensor::ViewAs(Shape shape) const {
  Require(ElementCount(shape) == size_, "cannot reshape {} to {}", *this, shape);
  std::optional<Shape> strides = dense_ ? DenseStrides(shape) : ReshapedStrides(shape_, strides_, shape);
  return strides ? Strided(std::move(shape), *std::move(strides)) : Tensor();
}

Tensor Tensor::Reinterpreted(DataType type) const {
  Require(SizeOf(type) == SizeOf(type_) && (type == DataType::kString) == (type_ == DataType::kString),
          "cannot read the bits of {} as {}", type_, type);
  Tensor view = *this;
  view.type_ = type;
  return view;
}

void Tensor::SetLayout(Shape shape, Shape strides) {
  size_ = ElementCount(shape);
  shape_ = std::move(shape);
  strides_ = std::move(strides);
  dense_ = true;
  int64_t expected = 1;
  for (size_t axis = shape_.size(); axis-- > 0 && size_ > 0;) {
    dense_ &= shape_[axis] == 1 || strides_[axis] == expected;
    expected *= shape_[axis];
  }
  // An axis of size 1 may have any stride. A dense tensor gets the usual ones, so that kernels need not allow for that.
  if (dense_) strides_ = DenseStrides(shape_);
}

size_t Tensor::DenseSize() const {
  if (!dense_) Fail(ErrorCode::kFail, "internal error: {} is not dense", *this);
  return size_;
}

std::byte* Tensor::CheckedData(DataType wanted) const {
  Require(type_ == wanted, "needs elements of type {}, got {}", wanted, *this);
  return buffer_ != nullptr && buffer_->deferred() != nullptr ? buffer_->deferred()->Get().data_ : data_;
}

void Print(std::string& out, const Tensor& tensor) { out += Format("{}{}", tensor.type(), tensor.shape()); }

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.type() != b.type() || a.shape() != b.shape()) return false;
  if (a.type() == DataType::kString) return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  return a.size() == 0 || std::memcmp(a.raw(), b.raw(), a.bytes()) == 0;
}

}  // namespace ortolan
