#pragma once

#include <cstdint>

namespace ortolan {

// The type to which products and convolutions round their operands. They always accumulate in float32.
enum class Precision : uint8_t { kFloat32, kBfloat16 };

}  // namespace ortolan
