#pragma once

#include <cstdint>
#include <string>

#include "ortolan/data_type.h"

namespace ortolan {

constexpr bool IsFloat(DataType type) { return TraitsOf(type).kind == TypeTraits::kFloat; }
constexpr bool IsSigned(DataType type) { return TraitsOf(type).kind == TypeTraits::kSigned; }
constexpr bool IsInteger(DataType type) { return IsSigned(type) || TraitsOf(type).kind == TypeTraits::kUnsigned; }
constexpr bool IsNumber(DataType type) { return IsFloat(type) || IsInteger(type); }
constexpr bool IsNarrowFloat(DataType type) { return IsFloat(type) && SizeOf(type) < 4; }
constexpr bool IsHalfFloat(DataType type) { return IsFloat(type) && SizeOf(type) == 2; }

// Throws unless ONNX has a type of that number.
DataType ToDataType(int64_t number);

void Print(std::string& out, DataType type);

[[noreturn]] void RefuseType(DataType type);

// Calls body.operator()<T>() for the one of Types that `type` names, or throws:
//   Dispatch<float, double>(x.type(), [&]<class T> { ... });
template <class... Types, class Body>
void Dispatch(DataType type, Body&& body) {
  if (!((type == TypeOf<Types>() && (body.template operator()<Types>(), true)) || ...)) RefuseType(type);
}

}  // namespace ortolan
