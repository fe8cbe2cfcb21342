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
void SortByKeys(std::vector<size_t>& order, const Array& keys) {
  std::ranges::stable_sort(order, {}, [all = keys.elements<Key>()](size_t i) -> const Key& { return all[i]; });
}

// A map's keys or its values in the order of the keys, which is how onnxruntime gives them.
Array SortedByKeys(const Array& part, const Array& keys) {
  const Array source = CopyOfTensor(part);
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  if (keys.type() == DataType::kString) SortByKeys<std::string>(order, CopyOfTensor(keys));
  if (keys.type() == DataType::kInt64) SortByKeys<int64_t>(order, CopyOfTensor(keys));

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

const std::vector<Array>& PartsOf(const OrtValue& value) {
  if (!value.array || value.is_tensor()) Refuse("the value is neither a sequence nor a map");
  return value.parts;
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

void GetValueCount(const OrtValue& value, size_t& out) { out = PartsOf(value).size(); }

void GetValue(const OrtValue& value, int index, OrtAllocator* /*allocator*/, OrtValue*& out) {
  const Array& part = At(PartsOf(value), index, "item");
  out = new OrtValue(value.array.kind() == Array::Kind::kMap ? SortedByKeys(part, value.parts[0]) : OwnCopy(part));
}

}  // namespace ortolan::capi
