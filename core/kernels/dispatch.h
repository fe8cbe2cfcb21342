#pragma once

#include "base/cpu/avx512.h"
#include "base/cpu/cpu.h"

namespace ortolan {

// A family of kernels is a struct of function pointers. Its file in isa/ is compiled once for each instruction set,
// and each time specialises this for that set. VNNI has only the families that declare kMultipliesBytes.
template <class Family, Isa kIsa>
const Family& CompiledFor();

template <class Family>
const Family& Kernels([[maybe_unused]] Isa isa = ActiveIsa()) {
#if defined(__x86_64__)
  if constexpr (kAvx512IsBuilt) {
    if constexpr (requires { Family::kMultipliesBytes; }) {
      if (isa == Isa::kAvx512Vnni) return CompiledFor<Family, Isa::kAvx512Vnni>();
    }
    if (isa >= Isa::kAvx512) return CompiledFor<Family, Isa::kAvx512>();
  }
  if (isa == Isa::kAvx2) return CompiledFor<Family, Isa::kAvx2>();
#elif defined(__aarch64__)
  if (isa == Isa::kNeon) return CompiledFor<Family, Isa::kNeon>();
#endif
  return CompiledFor<Family, Isa::kBaseline>();
}

}  // namespace ortolan
