#pragma once

#include <cstdint>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

// Finds strings, integers or floats in a list. NaN equals NaN, and of equal keys the last counts.
class Dictionary {
 public:
  // Takes a dense vector.
  explicit Dictionary(Tensor keys);

  const Tensor& keys() const { return keys_; }
  int64_t size() const { return keys_.size(); }

  bool HasEqualKeys() const;

  // Throws unless both are strings or both are numbers, which are then converted to the kind of the keys.
  void RequireComparable(DataType type) const;

  // The place of each element of `x`, or size() for none, as dense int64 of the same shape.
  Tensor Find(const Context& context, const Tensor& x) const;

 private:
  Tensor Codes(const Context& context, const Tensor& numbers) const;

  Tensor keys_;
  std::unordered_map<std::string_view, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
  // In place of `numbers_` where the keys lie close together: the place of each code from the lowest on.
  std::vector<int64_t> places_;
  uint64_t lowest_ = 0;
};

}  // namespace ortolan
