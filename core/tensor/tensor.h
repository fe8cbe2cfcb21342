#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/memory/allocator.h"
#include "tensor/buffer.h"
#include "tensor/data_type.h"
#include "tensor/shape.h"

namespace ortolan {

// A view of a Buffer. Copies share the elements. Strides count elements, and may be 0 or negative.
class Tensor {
 public:
  // No tensor at all, which tests as false.
  Tensor();
  // Allocates a dense tensor. Numbers are uninitialised, and strings are empty.
  Tensor(DataType type, Shape shape, Allocator& allocator = Heap());
  // The same, but dense once its axes are put in `order`.
  Tensor(DataType type, Shape shape, std::span<const int64_t> order, Allocator& allocator);
  Tensor(const Tensor&);
  Tensor(Tensor&&) noexcept;
  Tensor& operator=(const Tensor&);
  Tensor& operator=(Tensor&&) noexcept;
  ~Tensor();

  // Dense elements in someone else's memory, aligned to their size. `owner`, which may be null, keeps it alive.
  static Tensor Borrow(DataType type, Shape shape, const void* data, std::shared_ptr<const void> owner,
                       const Device* device = nullptr);
  // A dense tensor whose elements are made when raw(), data() or a view with an offset first needs them.
  static Tensor Defer(DataType type, Shape shape, const std::shared_ptr<Deferred>& elements);

  template <class T>
  static Tensor Scalar(T value) {
    Tensor tensor(TypeOf<T>(), {});
    *tensor.data<T>() = std::move(value);
    return tensor;
  }
  template <class List>
  static Tensor Vector(const List& values) {
    using T = std::remove_cvref_t<decltype(*values.begin())>;
    Tensor tensor(TypeOf<T>(), {static_cast<int64_t>(values.size())});
    std::copy(values.begin(), values.end(), tensor.data<T>());
    return tensor;
  }

  explicit operator bool() const { return buffer_ != nullptr; }
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }
  int64_t rank() const { return static_cast<int64_t>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ * SizeOf(type_); }
  // Row-major and without gaps.
  bool dense() const { return dense_; }
  // False only for a table that is mapped from a file, which only Gather reads.
  bool aligned() const { return reinterpret_cast<uintptr_t>(data_) % std::min<size_t>(SizeOf(type_), 8) == 0; }
  const Buffer& buffer() const { return *buffer_; }
  const Device* device() const { return buffer_->device(); }

  // These count a negative axis from the end.
  int64_t dim(int64_t axis) const { return shape_[NormalizeAxis(axis, rank())]; }
  int64_t stride(int64_t axis) const { return strides_[NormalizeAxis(axis, rank())]; }
  // The product of the sizes of axes `begin` to `end` - 1.
  int64_t SizeOfAxes(int64_t begin, int64_t end) const;

  // The first element. The typed forms throw unless T is the tensor's type.
  const std::byte* raw() const { return data_ != nullptr ? data_ : CheckedData(type_); }
  std::byte* raw() { return data_ != nullptr ? data_ : CheckedData(type_); }
  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(type_ == TypeOf<T>() && data_ != nullptr ? data_ : CheckedData(TypeOf<T>()));
  }
  template <class T>
  T* data() {
    return const_cast<T*>(std::as_const(*this).data<T>());
  }
  // All the elements of a dense tensor.
  template <class T>
  std::span<const T> values() const {
    return {data<T>(), DenseSize()};
  }
  template <class T>
  std::span<T> values() {
    return {data<T>(), DenseSize()};
  }

  // Whether no other tensor, and nobody outside, can see a change to the elements.
  bool Exclusive() const { return buffer_.use_count() == 1 && buffer_->allocator() != nullptr; }

  // The axes by falling stride, if the elements are dense in that order, as those of a transposed tensor are.
  std::optional<Shape> DenseOrder() const;

  // A copy of a dense tensor, on the heap.
  Tensor Clone() const;

  // Views. The first trusts its caller to stay among this tensor's elements; the others throw on a mismatch.
  Tensor Strided(Shape shape, Shape strides, int64_t offset = 0) const;
  Tensor Permuted(std::span<const int64_t> order) const;
  Tensor Sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  Tensor BroadcastTo(const Shape& shape) const;
  // Gives no tensor where that would take a copy, which for a dense tensor it never does.
  Tensor ViewAs(Shape shape) const;
  // The same bits as another type of the same size.
  Tensor Reinterpreted(DataType type) const;

 private:
  void SetLayout(Shape shape, Shape strides);
  size_t DenseSize() const;
  // The slow path of raw() and data(), for a wrong type or deferred elements.
  [[gnu::cold]] std::byte* CheckedData(DataType wanted) const;

  std::shared_ptr<Buffer> buffer_;
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  DataType type_ = DataType::kUnknown;
  bool dense_ = true;
  Shape shape_;
  Shape strides_;
};

// Prints as float32[2, 3].
void Print(std::string& out, const Tensor& tensor);

// Whether two dense tensors have one type and shape, and the same bits.
bool Identical(const Tensor& a, const Tensor& b);

}  // namespace ortolan
