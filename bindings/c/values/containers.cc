// The entries for sequences and maps. Tensors are copied on their way in and out, so the caller's memory is never kept.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string>
#include <vector>

#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/value.h"

namespace ortolan::capi {
namespace {

Array OwnCopy(const Array& part) { return part.kind() == Array::Kind::kTensor ? CopyOfTensor(part) : part; }

template <class Key>
std::vector<size_t> OrderOf(std::span<const Key> keys) {
  if (std::ranges::is_sorted(keys)) return {};
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [keys](size_t i) -> const Key& { return keys[i]; });
  return order;
}

// A map's keys or its values in the order of the keys, which is how onnxruntime gives them. A classifier's maps are in
// that order already.
Array SortedByKeys(const Array& source, const Array& keys) {
  std::vector<size_t> order;
  if (keys.type() == DataType::kString) order = OrderOf(keys.elements<std::string>());
  if (keys.type() == DataType::kInt64) order = OrderOf(keys.elements<int64_t>());
  if (order.empty()) return CopyOfTensor(source);

  const DataType type = source.type();
  Array sorted = Array::Allocate(type, source.dims());
  for (size_t i = 0; i < order.size(); ++i) {
    if (type == DataType::kString) {
      sorted.mutable_elements<std::string>()[i] = source.elements<std::string>()[order[i]];
    } else {
      std::memcpy(static_cast<std::byte*>(sorted.mutable_data(type)) + i * SizeOf(type),
                  static_cast<const std::byte*>(source.data(type)) + order[i] * SizeOf(type), SizeOf(type));
    }
  }
  return sorted;
}

size_t PartCount(const OrtValue& value) {
  if (!value.array || value.is_tensor()) Refuse("the value is neither a sequence nor a map");
  return value.array.part_count();
}

}  // namespace

void CreateValue(const OrtValue* const* values, size_t count, ONNXType kind, OrtValue*& out) {
  std::vector<Array> parts;
  for (const OrtValue* value : Pointers(values, count, "the list of values"))
    parts.push_back(OwnCopy(value->ToArray()));
  if (kind == ONNXType::kSequence) {
    out = new OrtValue(Array::Sequence(parts));
  } else if (kind == ONNXType::kMap && count == 2) {
    out = new OrtValue(Array::Map(parts[0], parts[1]));
  } else {
    Refuse("CreateValue makes a sequence of its values, or a map of two: the keys and the values");
  }
}

void GetValueCount(const OrtValue& value, size_t& out) { out = PartCount(value); }

void GetValue(const OrtValue& value, int index, OrtAllocator* /*allocator*/, OrtValue*& out) {
  const Array part = value.array.part(CheckedIndex(index, PartCount(value), "item"));
  out = new OrtValue(value.array.kind() == Array::Kind::kMap ? SortedByKeys(part, value.array.part(0)) : OwnCopy(part));
}

}  // namespace ortolan::capi
