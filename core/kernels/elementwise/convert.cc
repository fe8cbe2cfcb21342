#include "kernels/elementwise/convert.h"

#include "kernels/elementwise/convert_kernels.h"

namespace ortolan {

void ConvertRun(DataType from, const void* source, DataType to, void* destination, int64_t count, Rounding rounding,
                Isa isa) {
  if (!Kernels<ConvertKernels>(isa).convert(from, source, to, destination, count)) {
    Convert(from, source, to, destination, count, rounding);
  }
}

}  // namespace ortolan
