// The entries for dense tensors of any element type.

#include <memory>

#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"
#include "c/values/type_info.h"
#include "c/values/value.h"

namespace ortolan::capi {

void CreateTensorAsOrtValue(OrtAllocator& allocator, const int64_t* shape, size_t rank, ONNXTensorElementDataType type,
                            OrtValue*& out) {
  out = new OrtValue(AllocateTensor(FromC(type), Items(shape, rank, "the shape"), &allocator));
}

void CreateTensorWithDataAsOrtValue(const OrtMemoryInfo& memory, void* data, size_t size, const int64_t* shape,
                                    size_t rank, ONNXTensorElementDataType type, OrtValue*& out) {
  const size_t needed = ByteCount(FromC(type), Items(shape, rank, "the shape"));
  if (size < needed) Refuse("the tensor needs " + std::to_string(needed) + " bytes, but has " + std::to_string(size));
  out = new OrtValue(BorrowTensor(memory, data, FromC(type), {shape, rank}));
}

void CreateTensorWithDataAndDeleterAsOrtValue(OrtAllocator& deleter, void* data, size_t size, const int64_t* shape,
                                              size_t rank, ONNXTensorElementDataType type, OrtValue*& out) {
  NotNull(deleter.Free, "the allocator's Free");
  CreateTensorWithDataAsOrtValue(MemoryOf(deleter), data, size, shape, rank, type, out);
  out->owner = std::shared_ptr<void>(data, [&deleter](void* block) { deleter.Free(&deleter, block); });
}

void GetTensorMutableData(OrtValue& value, void*& out) { out = value.data(); }
void GetTensorData(const OrtValue& value, const void*& out) { out = value.data(); }
void GetTensorMemoryInfo(const OrtValue& value, const OrtMemoryInfo*& out) { out = &value.memory; }

void GetTensorSizeInBytes(const OrtValue& value, size_t& out) {
  if (value.type() == DataType::kString) Refuse("a tensor of strings has no size in bytes");
  out = ByteCount(value.type(), value.shape());
}

void GetTensorElementTypeAndShapeDataReference(const OrtValue& value, ONNXTensorElementDataType& type,
                                               const int64_t*& shape, size_t& rank) {
  type = ToC(value.type());
  rank = value.shape().size();
  shape = rank > 0 ? value.shape().data() : nullptr;
}

void TensorAt(OrtValue& value, const int64_t* coordinates, size_t rank, void*& out) {
  const std::span<const int64_t> shape = value.shape();
  if (TraitsOf(value.type()).bits < 8) Refuse("strings and elements of fewer than 8 bits have no address");
  if (Items(coordinates, rank, "the location").size() != shape.size())
    Refuse("the location's rank is not the tensor's");
  size_t position = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (coordinates[axis] < 0 || coordinates[axis] >= shape[axis]) Refuse("the location is outside the tensor");
    position = position * shape[axis] + coordinates[axis];
  }
  out = static_cast<std::byte*>(value.data()) + position * SizeOf(value.type());
}

void CopyTensors(const OrtEnv& /*env*/, const OrtValue* const* sources, OrtValue* const* destinations,
                 OrtSyncStream* /*stream*/, size_t count) {
  Pointers(sources, count, "the list of sources");
  Pointers(destinations, count, "the list of destinations");
  for (size_t i = 0; i < count; ++i) {
    if (destinations[i]->held_as_bytes) {
      destinations[i]->StoreAsBytes(CopyOfTensor(sources[i]->ToArray()));
    } else {
      destinations[i]->array.CopyFrom(sources[i]->ToArray());
    }
  }
}

}  // namespace ortolan::capi
