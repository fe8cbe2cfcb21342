#pragma once

// A family of kernels is a struct of function pointers, and a table is one instance of it. The family's `*.isa.cc`
// file is compiled once for each instruction set, and each time defines the table for that set.

#include <array>
#include <cstddef>

#include "base/cpu/cpu.h"

namespace ortolan {

// The table of a family that needs the features `kNeeds`.
template <class Family, Isa kNeeds>
const Family& CompiledFor();

// A family lists its tables as `kTables`, best first, by the features that each needs. The last one needs none.
// A family that lists nothing has kVectorTables. core/CMakeLists.txt says which files are compiled for which set.
inline constexpr std::array kVectorTables = {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline};
inline constexpr std::array kInt8Tables = {Isa::kAvx512Vnni, Isa::kAvx512, Isa::kAvx2,
                                           Isa::kNeonDot,    Isa::kNeon,   Isa::kBaseline};

template <class Family>
consteval Isa NeedsOfTable(size_t index) {
  if constexpr (requires { Family::kTables; }) return Family::kTables[index];
  return kVectorTables[index];
}

// The best table that `isa` can run. The search compiles to one test of bits for each table in the build.
template <class Family, size_t kFirst = 0>
const Family& Kernels([[maybe_unused]] Isa isa = ActiveIsa()) {
  constexpr Isa kNeeds = NeedsOfTable<Family>(kFirst);
  if constexpr (kNeeds == Isa::kBaseline) {
    return CompiledFor<Family, kNeeds>();
  } else if constexpr (Has(kBuiltIsa, kNeeds)) {
    return Has(isa, kNeeds) ? CompiledFor<Family, kNeeds>() : Kernels<Family, kFirst + 1>(isa);
  } else {
    return Kernels<Family, kFirst + 1>(isa);
  }
}

}  // namespace ortolan
