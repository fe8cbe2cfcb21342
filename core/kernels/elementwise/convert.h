#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "tensor/convert.h"

namespace ortolan {

// Gives the same results as Convert, with vector kernels for the common pairs of types.
void ConvertRun(DataType from, const void* source, DataType to, void* destination, int64_t count,
                Rounding rounding = {}, Isa isa = ActiveIsa());

}  // namespace ortolan
