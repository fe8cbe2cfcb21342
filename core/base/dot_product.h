#pragma once

#include "base/cpu.h"

namespace ortolan {

// Kernels that multiply bytes use VNNI under AVX-512, and the dot product under NEON, which those sets do not promise.
// Gives `isa` if this processor has that extension, and else the set below it.
Isa IsaForBytes(Isa isa = ActiveIsa());

}  // namespace ortolan
