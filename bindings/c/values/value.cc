#include "c/values/value.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"
#include "c/values/sparse_tensor.h"
#include "c/values/type_info.h"
#include "ortolan/environment.h"

namespace ortolan::capi {
namespace {

OrtValue HeldAsBytes(Array bytes, DataType type, std::span<const int64_t> shape) {
  OrtValue value(std::move(bytes));
  value.held_as_bytes = {type, {shape.begin(), shape.end()}};
  return value;
}

const OrtValue& RequireDenseTensor(const OrtValue& value) {
  if (!value.is_tensor()) {
    Refuse("the value must be a dense tensor, but is " + (value.sparse ? "a sparse one" : value.array.Describe()));
  }
  return value;  // NOLINT(bugprone-return-const-ref-from-parameter): an OrtValue is the caller's, never a temporary.
}

DeclaredType TypeOfArray(const Array& array) {
  const auto holding = [](DeclaredType::Kind kind, DataType key, DeclaredType inner) {
    inner.shape.reset();
    return DeclaredType{.kind = kind, .element = key, .inner = std::make_shared<DeclaredType>(std::move(inner))};
  };
  if (!array) return {};
  if (array.kind() == Array::Kind::kTensor) return OrtTensorTypeAndShapeInfo(array.type(), array.dims()).ToDeclared();
  if (array.kind() == Array::Kind::kMap)
    return holding(DeclaredType::kMap, array.part(0).type(), TypeOfArray(array.part(1)));
  return holding(DeclaredType::kSequence, DataType::kUnknown,
                 array.part_count() == 0 ? DeclaredType{.kind = DeclaredType::kTensor} : TypeOfArray(array.part(0)));
}

OrtTensorTypeAndShapeInfo TensorInfoOf(const OrtValue& value) {
  if (value.sparse) return {value.sparse->values.type(), value.sparse->shape};
  return {value.type(), value.shape()};
}

}  // namespace

OrtValue::OrtValue(Array value) : array(std::move(value)) {
  if (!is_tensor()) return;
  if (IsPacked(array.type())) {
    const Array unpacked = array.location().on_device() || !array.dense() ? CopyOfTensor(array) : array;
    *this = AllocateTensor(unpacked.type(), unpacked.dims());
    StoreAsBytes(unpacked);
  } else {
    memory = MemoryInfoOf(array.location());
  }
}

Array OrtValue::ToArray() const {
  if (sparse) return sparse->ToDense();
  if (!held_as_bytes) return array;
  Array tensor = Array::Allocate(type(), shape());
  const std::span<const uint8_t> bytes = array.elements<uint8_t>();
  auto* const elements = static_cast<uint8_t*>(tensor.mutable_data(type()));
  if (IsPacked(type())) {
    const size_t bits = TraitsOf(type()).bits, count = tensor.size();
    for (size_t i = 0; i < count; ++i) elements[i] = (bytes[i * bits / 8] >> (i * bits % 8)) & ((1U << bits) - 1);
  } else {
    std::ranges::copy(bytes, elements);
  }
  return tensor;
}

void OrtValue::StoreAsBytes(const Array& tensor) const {
  if (tensor.kind() != Array::Kind::kTensor || tensor.type() != type() || !std::ranges::equal(tensor.dims(), shape())) {
    Refuse("an output is " + tensor.Describe() + ", but the memory for it is " + ToArray().Describe());
  }
  const std::span<uint8_t> bytes(static_cast<uint8_t*>(data()), array.size());
  const auto* const elements = static_cast<const uint8_t*>(tensor.data(type()));
  if (IsPacked(type())) {
    const size_t bits = TraitsOf(type()).bits, count = tensor.size();
    std::ranges::fill(bytes, 0);
    for (size_t i = 0; i < count; ++i) bytes[i * bits / 8] |= (elements[i] & ((1U << bits) - 1)) << (i * bits % 8);
  } else {
    std::copy_n(elements, bytes.size(), bytes.begin());
  }
}

DataType OrtValue::type() const { return held_as_bytes ? held_as_bytes->type : RequireDenseTensor(*this).array.type(); }

std::span<const int64_t> OrtValue::shape() const {
  return held_as_bytes ? held_as_bytes->shape : RequireDenseTensor(*this).array.dims();
}

// Old clients read even the inputs of a custom operator through GetTensorMutableData.
void* OrtValue::data() const { return const_cast<void*>(RequireDenseTensor(*this).array.data(array.type())); }

size_t ByteCount(DataType type, std::span<const int64_t> shape) {
  if (type == DataType::kUnknown) Refuse("a tensor needs an element type");
  int64_t bits = IsPacked(type) ? TraitsOf(type).bits : SizeOf(type) * 8;
  for (const int64_t size : shape) {
    if (size < 0) Refuse("a tensor cannot have an axis of size " + std::to_string(size));
    if (__builtin_mul_overflow(bits, size, &bits)) Refuse("the tensor is too large");
  }
  return (static_cast<size_t>(bits) + 7) / 8;
}

OrtValue AllocateTensor(DataType type, std::span<const int64_t> shape, OrtAllocator* allocator) {
  const size_t size = ByteCount(type, shape);
  if (allocator != nullptr && !IsOwn(*allocator) && type != DataType::kString && size > 0) {
    const OrtMemoryInfo& memory = MemoryOf(*allocator);
    NotNull(allocator->Free, "the allocator's Free");
    void* data = nullptr;
    AllocatorAlloc(*allocator, size, data);
    const std::shared_ptr<void> owner(data, [allocator](void* block) { allocator->Free(allocator, block); });
    OrtValue value = BorrowTensor(memory, data, type, shape);
    value.owner = owner;
    return value;
  }
  const MemoryLocation location = allocator != nullptr ? LocationOf(MemoryOf(*allocator)) : MemoryLocation();
  const auto allocate = [&](DataType element, std::span<const int64_t> sizes) {
    return location.on_device() ? Environment().Allocate(location, element, sizes) : Array::Allocate(element, sizes);
  };
  if (IsPacked(type)) return HeldAsBytes(allocate(DataType::kUint8, {{static_cast<int64_t>(size)}}), type, shape);
  return OrtValue(allocate(type, shape));
}

OrtValue BorrowTensor(const OrtMemoryInfo& memory, void* data, DataType type, std::span<const int64_t> shape) {
  if (type == DataType::kString) Refuse("strings cannot be in the caller's memory: use CreateTensorAsOrtValue");
  const auto size = static_cast<int64_t>(ByteCount(type, shape));
  if (size > 0) NotNull(data, "the tensor's data");
  const MemoryLocation location = LocationOf(memory);
  const auto borrow = [&](DataType element, std::span<const int64_t> sizes) {
    return location.on_device() ? Environment().Borrow(location, element, sizes, data)
                                : Array::Borrow(element, sizes, data, {.writable = true});
  };
  const bool direct = !IsPacked(type) && reinterpret_cast<uintptr_t>(data) % SizeOf(type) == 0;
  OrtValue value =
      direct ? OrtValue(borrow(type, shape)) : HeldAsBytes(borrow(DataType::kUint8, {{size}}), type, shape);
  value.memory = memory;
  return value;
}

Array CopyOfTensor(const Array& tensor) {
  Array copy = Array::Allocate(tensor.type(), tensor.dims());
  copy.CopyFrom(tensor);
  return copy;
}

void ReleaseValue(OrtValue* value) { delete value; }
void HasValue(const OrtValue& value, int& out) { out = value.array || value.sparse; }
void IsTensor(const OrtValue& value, int& out) { out = value.is_tensor(); }
void IsSparseTensor(const OrtValue& value, int& out) { out = value.sparse != nullptr; }

void GetValueType(const OrtValue& value, ONNXType& out) {
  constexpr ONNXType kByKind[] = {ONNXType::kUnknown, ONNXType::kTensor, ONNXType::kSequence, ONNXType::kMap};
  out = value.sparse ? ONNXType::kSparseTensor : kByKind[static_cast<size_t>(value.array.kind())];
}

void GetTypeInfo(const OrtValue& value, OrtTypeInfo*& out) {
  DeclaredType type = value.is_tensor() || value.sparse ? TensorInfoOf(value).ToDeclared() : TypeOfArray(value.array);
  if (value.sparse) type.kind = DeclaredType::kSparseTensor;
  out = new OrtTypeInfo(std::move(type));
}

void GetTensorTypeAndShape(const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
  out = new OrtTensorTypeAndShapeInfo(TensorInfoOf(value));
}

}  // namespace ortolan::capi
