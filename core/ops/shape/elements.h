#pragma once

#include <cstring>
#include <string>

#include "ops/common/strings.h"
#include "tensor/tensor.h"

namespace ortolan {

// Copies consecutive elements of any type, for loops whose runs are too short to repay a Copy each.
inline void CopyElements(const Context& context, const Tensor& source, int64_t from, Tensor& destination, int64_t to,
                         int64_t count) {
  if (source.type() == DataType::kString) {
    for (int64_t i = 0; i < count; ++i)
      AssignString(context, destination.data<std::string>()[to + i], source.data<std::string>()[from + i]);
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
