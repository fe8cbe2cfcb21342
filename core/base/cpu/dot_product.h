#pragma once

#include "base/cpu/cpu.h"

namespace ortolan {

// Kernels that multiply bytes use the dot product under NEON, which that set does not promise. Gives `isa`, or the
// baseline where that extension is missing.
Isa IsaForBytes(Isa isa = ActiveIsa());

}  // namespace ortolan
