#pragma once

#include <cstdint>
#include <string_view>

namespace ortolan {

// What products and convolutions round their factors to. They always add up in float32.
enum class Precision : uint8_t { kFloat32, kBfloat16 };

// Takes a value of the config entry ortolan.precision, and throws for any other text.
Precision PrecisionNamed(std::string_view name);

}  // namespace ortolan
