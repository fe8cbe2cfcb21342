#pragma once

#include <algorithm>
#include <cstring>
#include <string>

#include "tensor/tensor.h"

namespace ortolan {

// Copies consecutive elements of any type, for loops whose runs are too short to repay a Copy each.
inline void CopyElements(const Tensor& source, int64_t from, Tensor& destination, int64_t to, int64_t count) {
  if (source.type() == DataType::kString) {
    std::copy_n(source.data<std::string>() + from, count, destination.data<std::string>() + to);
  } else if (count > 0) {
    const auto size = static_cast<int64_t>(SizeOf(source.type()));
    std::memcpy(destination.raw() + to * size, source.raw() + from * size, count * size);
  }
}

// Sets consecutive elements of a new tensor to 0 or false. Its strings are empty already.
inline void ZeroElements(Tensor& tensor, int64_t first, int64_t count) {
  if (tensor.type() == DataType::kString) return;
  const size_t size = SizeOf(tensor.type());
  std::memset(tensor.raw() + first * size, 0, count * size);
}

}  // namespace ortolan
