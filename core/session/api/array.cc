#include <algorithm>
#include <memory>

#include "base/error.h"
#include "onnx/sparse/sparse.h"
#include "ops/common/tensors.h"
#include "session/outputs.h"
#include "tensor/array_access.h"

namespace ortolan {
namespace {

Shape AsShape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

DataType Known(DataType type) { return ToDataType(static_cast<int64_t>(type)); }

// The offsets, in elements from the first, that a strided tensor reaches: from `begin` to `end` - 1.
struct Reach {
  int64_t begin = 0, end = 0;
};

Reach ReachOf(std::span<const int64_t> shape, std::span<const int64_t> strides) {
  Require(strides.size() == shape.size(), "the shape {} cannot have the strides {}", shape, strides);
  if (ElementCount(shape) == 0) return {};
  Reach reach{0, 1};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t& bound = strides[axis] < 0 ? reach.begin : reach.end;
    bound = CheckedAdd(bound, CheckedMultiply(shape[axis] - 1, strides[axis]));
    Require(bound >= -kMaxElements && bound <= kMaxElements, "the strides {} are too large", strides);
  }
  return reach;
}

// Operators expect the tensors in a sequence or a map to be dense, and in the process's own memory.
Value AsPart(const Array& array) {
  const Value& value = ValueOf(array);
  if (!value.is_tensor()) return value;
  Require(value.tensor().device() == nullptr, "a tensor on a device cannot be a part of another value");
  return Dense(Context(), value.tensor());
}

}  // namespace

Array::Array() noexcept { new (value_) Value(); }
Array::Array(const Value& value, bool writable) : writable_(writable) { new (value_) Value(value); }
Array::Array(Value&& value, bool writable) noexcept : writable_(writable) { new (value_) Value(std::move(value)); }
Array::Array(const Array& other) : Array(ValueOf(other), other.writable_) {}
Array::Array(Array&& other) noexcept : Array(std::move(ValueOf(other)), other.writable_) {}
Array::~Array() { std::destroy_at(&ValueOf(*this)); }

Array& Array::operator=(const Array& other) { return *this = Array(other); }

Array& Array::operator=(Array&& other) noexcept {
  if (this == &other) return *this;
  ValueOf(*this) = std::move(ValueOf(other));
  writable_ = other.writable_;
  return *this;
}

Array Array::Allocate(DataType type, std::span<const int64_t> shape) {
  return ArrayOf(Tensor(Known(type), AsShape(shape)), /*writable=*/true);
}

Array Array::Borrow(DataType type, std::span<const int64_t> shape, const void* elements, BorrowOptions options) {
  const auto size = static_cast<int64_t>(SizeOf(Known(type)));
  Require(elements != nullptr || ElementCount(shape) == 0, "a tensor of shape {} has no memory", shape);
  if (options.strides.empty()) {
    return ArrayOf(Tensor::Borrow(type, AsShape(shape), elements, std::move(options.owner)), options.writable);
  }
  const auto [begin, end] = ReachOf(shape, options.strides);
  const std::byte* lowest = static_cast<const std::byte*>(elements) + begin * size;
  const Tensor memory = Tensor::Borrow(type, {end - begin}, lowest, std::move(options.owner));
  return ArrayOf(memory.Strided(AsShape(shape), AsShape(options.strides), -begin), options.writable);
}

Array Array::View(DataType type, const void* elements, size_t count, const std::vector<int64_t>& shape) {
  Require(ElementCount(shape) == count, "the shape {} does not hold {} elements", shape, count);
  return Borrow(type, shape, elements);
}

Array Array::Sequence(const std::vector<Array>& items) {
  std::vector<Value> values;
  values.reserve(items.size());
  for (const Array& item : items) values.push_back(AsPart(item));
  return ArrayOf(Value::Sequence(std::move(values)));
}

Array Array::Map(const Array& keys, const Array& values) {
  return ArrayOf(Value::Map(AsPart(keys).tensor(), AsPart(values).tensor()));
}

Array Array::Sparse(const Array& values, const Array& indices, std::span<const int64_t> shape) {
  try {
    return ArrayOf(onnx::Scatter(AsPart(values).tensor(), AsPart(indices).tensor(), AsShape(shape)), /*writable=*/true);
  } catch (...) {
    RethrowWithContext("cannot make a sparse tensor");
  }
}

Array::Kind Array::kind() const { return static_cast<Kind>(ValueOf(*this).kind()); }
std::string Array::Describe() const { return Format("{}", ValueOf(*this)); }
DataType Array::type() const { return ValueOf(*this).tensor().type(); }
size_t Array::size() const { return ValueOf(*this).tensor().size(); }
std::span<const int64_t> Array::dims() const { return ValueOf(*this).tensor().shape(); }
std::span<const int64_t> Array::strides() const { return ValueOf(*this).tensor().strides(); }
bool Array::dense() const { return ValueOf(*this).tensor().dense(); }
bool Array::on_device() const { return kind() == Kind::kTensor && ValueOf(*this).tensor().device() != nullptr; }

size_t Array::part_count() const { return kind() == Kind::kMap ? 2 : ValueOf(*this).item_count(); }

Array Array::part(size_t index) const {
  const Value& value = ValueOf(*this);
  Require(index < part_count(), "{} has no part {}", value, index);
  if (kind() == Kind::kMap) return ArrayOf(index == 0 ? value.keys() : value.mapped());
  return ArrayOf(value.item(index), writable_);
}

Array Array::table_keys() const { return ArrayOf(ValueOf(*this).table_keys()); }
Array Array::table_rows() const { return ArrayOf(ValueOf(*this).table_rows()); }

std::vector<Array> Array::parts() const {
  std::vector<Array> parts(part_count());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = part(i);
  return parts;
}

MemoryLocation Array::location() const {
  const Device* device = ValueOf(*this).tensor().device();
  return device == nullptr ? MemoryLocation() : MemoryLocation{device->memory(), device->id()};
}

int Array::dlpack_device_type() const {
  constexpr int kDlpackCpu = 1;
  return on_device() ? ValueOf(*this).tensor().device()->dlpack_type() : kDlpackCpu;
}

const void* Array::data(DataType type) const {
  Require(type == this->type(), "the array is {}, not {}", ValueOf(*this), type);
  return ValueOf(*this).tensor().raw();
}

void* Array::mutable_data(DataType type) {
  Require(writable_, "the array is read-only: it is a view, or a part of a map");
  return const_cast<void*>(data(type));
}

size_t Array::DenseSize() const {
  Require(dense() && !on_device(), "the array is {}", on_device() ? "on a device" : "not dense");
  return size();
}

Array Array::Strided(std::span<const int64_t> shape, std::span<const int64_t> strides) const {
  const Tensor& tensor = ValueOf(*this).tensor();
  const auto [begin, end] = ReachOf(shape, strides);
  const auto size = static_cast<int64_t>(SizeOf(tensor.type()));
  const int64_t before = (tensor.raw() - tensor.buffer().data()) / size;
  if (on_device() || before + begin < 0 || before + end > static_cast<int64_t>(tensor.buffer().capacity()) / size) {
    return {};
  }
  return ArrayOf(tensor.Strided(AsShape(shape), AsShape(strides)), writable_);
}

void Array::CopyFrom(const Array& source) {
  const Tensor &from = ValueOf(source).tensor(), &to = ValueOf(*this).tensor();
  Require(writable_, "cannot copy into an array that is read-only");
  Require(from.type() == to.type() && from.size() == to.size(), "cannot copy {} into {}", from, to);
  const Context context;
  const bool may_overlap = !source.on_device() && !on_device() && Overlap(from, to);
  CopyAnywhere(context, Reshaped(context, may_overlap ? Dense(context, from).Clone() : from, to.shape()), to);
}

}  // namespace ortolan
