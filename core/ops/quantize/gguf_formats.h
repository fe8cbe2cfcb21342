#pragma once

#include <cstdint>
#include <string_view>

namespace ortolan {

// A way to store a block of floats in few bytes, as GGUF files do.
struct GgufFormat {
  static constexpr int64_t kMostElements = 256;

  std::string_view name;
  int64_t elements, bytes;                              // Of a block.
  void (*decode)(const uint8_t* block, float* values);  // Null where it takes one of ggml's codebooks.
};

// Takes a name such as "gguf:q4_0". Throws if there is no such format.
const GgufFormat& FindGgufFormat(std::string_view name);
// Takes ggml's number for a type, which may also be one of plain floats.
const GgufFormat& FindGgufFormat(int64_t number);

}  // namespace ortolan
