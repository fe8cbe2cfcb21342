#pragma once

// Arrays that lie one after another in packed bytes (gemm/packed.h). Each starts on a cache line.

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "kernels/trees/growing_array.h"

namespace ortolan {

// Where one of them is. T must have no padding, so that equal arrays have equal bytes.
template <class T>
struct Section {
  std::span<const T> In(const std::byte* data) const {
    return {reinterpret_cast<const T*>(data + offset), static_cast<size_t>(count)};
  }

  int64_t offset = 0, count = 0;
};

// Holds the arrays until they are written.
class Sections {
 public:
  template <class T>
  Section<T> Add(GrowingArray<T> array) {
    const auto count = static_cast<int64_t>(array.size());
    return {Append(std::move(array).TakeBytes()), count};
  }

  int64_t bytes() const { return bytes_; }
  void MoveTo(std::byte* to) &&;

 private:
  // Returns its offset.
  int64_t Append(GrowingBytes array);

  std::vector<GrowingBytes> arrays_;
  int64_t bytes_ = 0;
};

}  // namespace ortolan
