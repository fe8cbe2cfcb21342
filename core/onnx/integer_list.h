#pragma once

// A tensor may have its elements as a packed list of variable-length integers, as float16 and int8 often do. This reads
// any part of the bytes that raw data would have, without decoding the rest.

#include <cstdint>
#include <mutex>
#include <span>
#include <vector>

#include "base/threads/context.h"
#include "onnx/wire.h"

namespace ortolan::onnx {

class IntegerList {
 public:
  // The list takes `bytes`, and must have `count` integers. Each stands for `item_bytes` of raw data.
  IntegerList(uint64_t bytes, uint64_t count, size_t item_bytes)
      : bytes_(bytes), count_(count), item_bytes_(item_bytes) {}

  // `list` is where the list starts. `offset` counts the raw data, and the part must be of whole items.
  void Read(const Context& context, const Extent& list, uint64_t offset, std::span<std::byte> destination);

 private:
  // A place between two integers.
  struct Mark {
    uint64_t byte = 0, item = 0;
  };

  std::vector<Mark> FindMarks(const Context& context, const Extent& list) const;

  uint64_t bytes_, count_;
  size_t item_bytes_;
  std::mutex mutex_;
  std::vector<Mark> marks_;  // From the start to the end, about a block apart. The first read finds them.
};

}  // namespace ortolan::onnx
