#pragma once

// The public Array is a Value behind a header that needs none of the core's. This converts between the two.

#include <new>
#include <utility>

#include "ortolan/array.h"
#include "tensor/value.h"

namespace ortolan {

struct ArrayAccess {
  static_assert(sizeof(Value) <= sizeof(Array::value_) && alignof(Value) <= alignof(Array));

  static Value& Of(Array& array) { return *std::launder(reinterpret_cast<Value*>(array.value_)); }
  static void SetWritable(Array& array, bool writable) { array.writable_ = writable; }
};

inline Value& ValueOf(Array& array) { return ArrayAccess::Of(array); }
inline const Value& ValueOf(const Array& array) { return ArrayAccess::Of(const_cast<Array&>(array)); }

inline Array ArrayOf(const Value& value, bool writable = false) { return {value, writable}; }
inline Array ArrayOf(Value&& value, bool writable = false) { return {std::move(value), writable}; }

}  // namespace ortolan
