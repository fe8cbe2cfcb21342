#pragma once

#include <chrono>
#include <cstdint>

namespace ortolan {

inline int64_t Nanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace ortolan
