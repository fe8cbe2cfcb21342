#pragma once

#include <cstdint>
#include <vector>

#include "tensor/tensor.h"

namespace ortolan {

struct Rounding {
  enum PowerOfTwo : uint8_t { kUp, kDown, kNearest };

  bool saturate = true;           // 8-bit floats take their largest value in place of overflowing.
  PowerOfTwo power_of_two = kUp;  // For float8_e8m0fnu. Every other float rounds to the nearest, ties to even.
};

// Converts a run of numbers or booleans as ONNX's Cast does. A float becomes an integer by dropping its fraction, with
// NaN as 0, and an integer that does not fit wraps around. ONNX leaves open what becomes of a float that does not fit:
// it wraps too, but in a type of fewer than 8 bits it is 0, as in ml_dtypes.
void Convert(DataType from, const void* source, DataType to, void* destination, int64_t count, Rounding rounding = {});

// The elements of a dense tensor. The first takes integers and booleans alone.
std::vector<int64_t> ToIntegers(const Tensor& tensor);
std::vector<double> ToDoubles(const Tensor& tensor);

// The same for a tensor of one element, whatever its rank.
int64_t ToInteger(const Tensor& tensor);
double ToDouble(const Tensor& tensor);

// A tensor of rank 0.
Tensor ScalarOfType(DataType type, double value);

}  // namespace ortolan
