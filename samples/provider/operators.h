#pragma once

// What the provider computes: a few elementwise operators on float32.

#include <algorithm>
#include <stdexcept>

#include "model.h"

namespace sample {

using Function = float (*)(float a, float b);

// Null for any other. One of a single input gets it twice.
inline Function FunctionOf(const std::string& op) {
  if (op == "Add") return [](float a, float b) { return a + b; };
  if (op == "Sub") return [](float a, float b) { return a - b; };
  if (op == "Mul") return [](float a, float b) { return a * b; };
  if (op == "Neg") return [](float a, float /*b*/) { return -a; };
  if (op == "Relu") return [](float a, float /*b*/) { return a < 0 ? 0 : a; };
  return nullptr;
}

// The element that broadcasting puts at that index of a larger shape.
inline float Stretched(const Array& array, const std::vector<int64_t>& shape, size_t index) {
  size_t offset = 0, stride = 1;
  for (auto own = array.shape.rbegin(), full = shape.rbegin(); own != array.shape.rend(); ++own, ++full) {
    offset += index % *full % *own * stride;
    stride *= *own;
    index /= *full;
  }
  return array.values[offset];
}

inline Array Apply(Function function, const Array& a, const Array& b) {
  Array result{std::vector<int64_t>(std::max(a.shape.size(), b.shape.size()), 1), {}};
  for (const Array* input : {&a, &b}) {
    auto size = result.shape.rbegin();
    for (auto own = input->shape.rbegin(); own != input->shape.rend(); ++own, ++size) {
      if (*size == 1) *size = *own;
      if (*own != 1 && *own != *size) throw std::invalid_argument("the shapes of its inputs do not broadcast");
    }
  }
  result.values.resize(CountOf(result.shape));
  for (size_t i = 0; i < result.values.size(); ++i) {
    result.values[i] = function(Stretched(a, result.shape, i), Stretched(b, result.shape, i));
  }
  return result;
}

}  // namespace sample
