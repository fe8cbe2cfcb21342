#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/cpu/cpu.h"
#include "base/threads/context.h"

namespace ortolan {

// Strides count elements. Those of the source may be negative, or 0 to repeat.
struct CopyProblem {
  size_t element_size;  // 1, 2, 4, 8 or 16.
  std::span<const int64_t> shape;
  const void* source;
  std::span<const int64_t> source_strides;
  void* destination;
  std::span<const int64_t> destination_strides;
};

// Every transpose, slice, broadcast, fill and concatenation is this copy.
void CopyStrided(const Context& context, const CopyProblem& problem, Isa isa = ActiveIsa());

}  // namespace ortolan
