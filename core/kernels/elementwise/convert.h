#pragma once

#include <cstdint>

#include "base/cpu/cpu.h"
#include "tensor/convert.h"

namespace ortolan {

// The same as Convert, but with the processor's widest instructions where it matters.
void ConvertRun(DataType from, const void* source, DataType to, void* destination, int64_t count,
                Rounding rounding = {}, Isa isa = ActiveIsa());

}  // namespace ortolan
