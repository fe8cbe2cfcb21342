#include "tensor/convert.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/memory/memory_guard.h"
#include "tensor/narrow_float.h"

namespace ortolan {
namespace {

template <class To, class From>
To Cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    // Converts a float to an integer without the undefined behaviour that C++ has for one that does not fit.
    if (std::is_same_v<To, uint64_t> && value >= 0x1p63 && value < 0x1p64) return static_cast<To>(value);
    if (value >= 0x1p63) return std::numeric_limits<To>::max();
    if (value < -0x1p63) return std::numeric_limits<To>::min();
    return std::isnan(value) ? 0 : static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class From, class To, class Function>
void Map(const void* source, void* destination, int64_t count, Function function) {
  const From* __restrict from = static_cast<const From*>(source);
  To* __restrict to = static_cast<To*>(destination);
  for (int64_t i = 0; i < count; ++i) to[i] = function(from[i]);
}

bool IsNative(DataType type) {
  return type == DataType::kBool || (IsNumber(type) && !IsNarrowFloat(type) && TraitsOf(type).bits >= 8);
}

template <class Body>
void DispatchNative(DataType type, Body body) {
  Dispatch<float, int64_t, int32_t, bool, uint8_t, int8_t, double, uint16_t, int16_t, uint32_t, uint64_t>(type, body);
}

void ConvertNative(DataType from, const void* source, DataType to, void* destination, int64_t count) {
  DispatchNative(from, [&]<class From> {
    // A boolean is read as a byte, since a caller's array may hold any value there.
    using Stored = std::conditional_t<std::is_same_v<From, bool>, uint8_t, From>;
    DispatchNative(to, [&]<class To> {
      Map<Stored, To>(source, destination, count, [](Stored value) { return Cast<To>(static_cast<From>(value)); });
    });
  });
}

// The types that C++ lacks are converted through float, which holds each of their values exactly.
void Decode(DataType from, const void* source, float* destination, int64_t count) {
  const int unused_bits = 8 - TraitsOf(from).bits;
  if (from == DataType::kFloat16) {
    Map<uint16_t, float>(source, destination, count, [](uint16_t bits) { return FromFloat16(bits); });
  } else if (from == DataType::kBfloat16) {
    Map<uint16_t, float>(source, destination, count, [](uint16_t bits) { return FromBfloat16(bits); });
  } else if (IsFloat(from)) {
    Map<uint8_t, float>(source, destination, count, [&](uint8_t bits) { return DecodeNarrowFloat(from, bits); });
  } else if (IsSigned(from)) {
    Map<uint8_t, float>(source, destination, count,
                        [=](uint8_t bits) { return static_cast<int8_t>(bits << unused_bits) >> unused_bits; });
  } else {
    Map<uint8_t, float>(source, destination, count, [=](uint8_t bits) { return bits & (0xff >> unused_bits); });
  }
}

constexpr int64_t kBlock = 512;

// Takes at most a block, of a type that C++ has.
void Encode(DataType from, const void* source, DataType to, void* destination, int64_t count, Rounding rounding) {
  if (from == DataType::kFloat32 && to == DataType::kFloat16) {
    Map<float, uint16_t>(source, destination, count, [](float value) { return ToFloat16(value); });
  } else if (from == DataType::kFloat32 && to == DataType::kBfloat16) {
    Map<float, uint16_t>(source, destination, count, [](float value) { return ToBfloat16(value); });
  } else if (IsFloat(to)) {
    double wide[kBlock];
    ConvertNative(from, source, DataType::kFloat64, wide, count);
    const auto encode = [&](double value) { return EncodeNarrowFloat(to, value, rounding); };
    if (SizeOf(to) == 2) {
      Map<double, uint16_t>(wide, destination, count, encode);
    } else {
      Map<double, uint8_t>(wide, destination, count, encode);
    }
  } else if (IsFloat(from)) {
    double wide[kBlock];
    ConvertNative(from, source, DataType::kFloat64, wide, count);
    // Under 8 bits, onnxruntime rounds. Outside the range, the standard's own tests expect 0.
    const int levels = 1 << TraitsOf(to).bits, low = IsSigned(to) ? -levels / 2 : 0;
    Map<double, uint8_t>(wide, destination, count, [=](double value) {
      return value > low - 1 && value < low + levels ? static_cast<int>(std::round(value)) & (levels - 1) : 0;
    });
  } else {
    uint8_t bytes[kBlock];
    ConvertNative(from, source, DataType::kUint8, bytes, count);
    const int mask = (1 << TraitsOf(to).bits) - 1;
    Map<uint8_t, uint8_t>(bytes, destination, count, [=](uint8_t bits) { return bits & mask; });
  }
}

template <class T>
std::vector<T> ToVector(const Tensor& tensor) {
  ClaimMemory(tensor.size() * sizeof(T));
  if (!tensor.dense()) Fail(ErrorCode::kFail, "internal error: {} is not dense", tensor);
  std::vector<T> values(tensor.size());
  Convert(tensor.type(), tensor.raw(), TypeOf<T>(), values.data(), tensor.size());
  return values;
}

template <class T>
T ToSingle(const Tensor& tensor) {
  Require(tensor.size() == 1, "needs a single value, got {}", tensor);
  T value{};
  Convert(tensor.type(), tensor.raw(), TypeOf<T>(), &value, 1);
  return value;
}

void RequireIntegers(const Tensor& tensor) {
  Require(IsInteger(tensor.type()) || tensor.type() == DataType::kBool, "needs integers, got {}", tensor);
}

}  // namespace

void Convert(DataType from, const void* source, DataType to, void* destination, int64_t count, Rounding rounding) {
  for (const DataType type : {from, to}) {
    Require(IsNumber(type) || type == DataType::kBool, "cannot convert {} to {}", from, to);
  }
  if (count == 0) return;
  if (from == to) {
    std::memcpy(destination, source, count * SizeOf(to));
  } else if (IsNative(from) && IsNative(to)) {
    ConvertNative(from, source, to, destination, count);
  } else if (to == DataType::kFloat32) {
    Decode(from, source, static_cast<float*>(destination), count);
  } else {
    for (int64_t done = 0; done < count; done += kBlock) {
      const int64_t size = std::min(kBlock, count - done);
      const void* in = static_cast<const std::byte*>(source) + done * SizeOf(from);
      void* out = static_cast<std::byte*>(destination) + done * SizeOf(to);
      if (IsNative(from)) {
        Encode(from, in, to, out, size, rounding);
      } else {
        float wide[kBlock];
        Decode(from, in, wide, size);
        if (IsFloat(from)) {
          Convert(DataType::kFloat32, wide, to, out, size, rounding);
        } else {
          int32_t whole[kBlock];
          std::copy_n(wide, size, whole);
          Convert(DataType::kInt32, whole, to, out, size, rounding);
        }
      }
    }
  }
}

std::vector<int64_t> ToIntegers(const Tensor& tensor) {
  RequireIntegers(tensor);
  return ToVector<int64_t>(tensor);
}

std::vector<double> ToDoubles(const Tensor& tensor) { return ToVector<double>(tensor); }

int64_t ToInteger(const Tensor& tensor) {
  RequireIntegers(tensor);
  return ToSingle<int64_t>(tensor);
}

double ToDouble(const Tensor& tensor) { return ToSingle<double>(tensor); }

Tensor ScalarOfType(DataType type, double value) {
  Tensor scalar(type, {});
  Convert(DataType::kFloat64, &value, type, scalar.raw(), 1);
  return scalar;
}

}  // namespace ortolan
