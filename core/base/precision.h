#pragma once

#include <cstdint>

namespace ortolan {

// What products and convolutions round their factors to. They always add up in float32.
enum class Precision : uint8_t { kFloat32, kBfloat16 };

}  // namespace ortolan
