#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "ortolan/data_type.h"

namespace ortolan {

struct TypeTraits {
  enum Kind : uint8_t { kOther, kFloat, kSigned, kUnsigned };

  std::string_view name;       // As NumPy and ml_dtypes spell it.
  std::string_view onnx_name;  // As in "tensor(float)".
  Kind kind;
  uint8_t size;  // Bytes in memory.
  uint8_t bits;  // Bits in a file.
};

inline constexpr TypeTraits kTypeTraits[] = {
    {"unknown", "undefined", TypeTraits::kOther, 0, 0},
    {"float32", "float", TypeTraits::kFloat, 4, 32},
    {"uint8", "uint8", TypeTraits::kUnsigned, 1, 8},
    {"int8", "int8", TypeTraits::kSigned, 1, 8},
    {"uint16", "uint16", TypeTraits::kUnsigned, 2, 16},
    {"int16", "int16", TypeTraits::kSigned, 2, 16},
    {"int32", "int32", TypeTraits::kSigned, 4, 32},
    {"int64", "int64", TypeTraits::kSigned, 8, 64},
    {"string", "string", TypeTraits::kOther, sizeof(std::string), 0},
    {"bool", "bool", TypeTraits::kOther, 1, 8},
    {"float16", "float16", TypeTraits::kFloat, 2, 16},
    {"float64", "double", TypeTraits::kFloat, 8, 64},
    {"uint32", "uint32", TypeTraits::kUnsigned, 4, 32},
    {"uint64", "uint64", TypeTraits::kUnsigned, 8, 64},
    {"complex64", "complex64", TypeTraits::kOther, 8, 64},
    {"complex128", "complex128", TypeTraits::kOther, 16, 128},
    {"bfloat16", "bfloat16", TypeTraits::kFloat, 2, 16},
    {"float8_e4m3fn", "float8e4m3fn", TypeTraits::kFloat, 1, 8},
    {"float8_e4m3fnuz", "float8e4m3fnuz", TypeTraits::kFloat, 1, 8},
    {"float8_e5m2", "float8e5m2", TypeTraits::kFloat, 1, 8},
    {"float8_e5m2fnuz", "float8e5m2fnuz", TypeTraits::kFloat, 1, 8},
    {"uint4", "uint4", TypeTraits::kUnsigned, 1, 4},
    {"int4", "int4", TypeTraits::kSigned, 1, 4},
    {"float4_e2m1fn", "float4e2m1", TypeTraits::kFloat, 1, 4},
    {"float8_e8m0fnu", "float8e8m0", TypeTraits::kFloat, 1, 8},
    {"uint2", "uint2", TypeTraits::kUnsigned, 1, 2},
    {"int2", "int2", TypeTraits::kSigned, 1, 2},
    {"float6_e2m3fn", "float6e2m3", TypeTraits::kFloat, 1, 6},
    {"float6_e3m2fn", "float6e3m2", TypeTraits::kFloat, 1, 6},
};

constexpr const TypeTraits& TraitsOf(DataType type) { return kTypeTraits[static_cast<size_t>(type)]; }
constexpr size_t SizeOf(DataType type) { return TraitsOf(type).size; }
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
