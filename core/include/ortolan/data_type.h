#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace ortolan {

// The numbers are ONNX's. In memory, a type of fewer than 8 bits fills the low bits of a byte of its own.
enum class DataType : uint8_t {
  kUnknown,
  kFloat32,
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kInt32,
  kInt64,
  kString,
  kBool,
  kFloat16,
  kFloat64,
  kUint32,
  kUint64,
  kComplex64,
  kComplex128,
  kBfloat16,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kUint4,
  kInt4,
  kFloat4E2M1,
  kFloat8E8M0,
  kUint2,
  kInt2,
  kFloat6E2M3,
  kFloat6E3M2,
};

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

template <class T>
consteval DataType TypeOf() {
  using enum DataType;
  if constexpr (std::is_same_v<T, std::string>) {
    return kString;
  } else if constexpr (std::is_same_v<T, bool>) {
    return kBool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? kFloat32 : kFloat64;
  } else {
    static_assert(std::is_integral_v<T>);
    if (std::is_signed_v<T>) return sizeof(T) == 1 ? kInt8 : sizeof(T) == 2 ? kInt16 : sizeof(T) == 4 ? kInt32 : kInt64;
    return sizeof(T) == 1 ? kUint8 : sizeof(T) == 2 ? kUint16 : sizeof(T) == 4 ? kUint32 : kUint64;
  }
}

}  // namespace ortolan
