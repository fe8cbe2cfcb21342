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
// A family that lists nothing has kVectorTables. cmake/instruction_sets.cmake says which files are compiled for which
// set.
inline constexpr std::array kVectorTables = {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline};
inline constexpr std::array kInt8Tables = {Isa::kAvx512Vnni, Isa::kAvx512,  Isa::kAvxVnni, Isa::kAvx2,
                                           Isa::kNeonI8mm,   Isa::kNeonDot, Isa::kNeon,    Isa::kBaseline};

// The kernels for these features have run only under an emulator, or on a scalar model of the instructions.
constexpr bool NeedsSelfCheck(Isa feature) {
  return feature == Isa::kAvxVnni || feature == Isa::kAmx || feature == Isa::kNeonDot || feature == Isa::kNeonI8mm;
}

// Whether the kernels for one of those features, which the processor must have, give the right results on a small
// case. Only the first call runs them.
bool PassesSelfCheck(Isa feature);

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
    const bool runs = Has(isa, kNeeds) && (!NeedsSelfCheck(kNeeds) || PassesSelfCheck(kNeeds));
    return runs ? CompiledFor<Family, kNeeds>() : Kernels<Family, kFirst + 1>(isa);
  } else {
    return Kernels<Family, kFirst + 1>(isa);
  }
}

}  // namespace ortolan
