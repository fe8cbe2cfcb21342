#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Complex numbers, with all the real parts before all the imaginary ones.
template <class T>
struct SplitComplex {
  T *real, *imaginary;
};

// One pass of Stockham's transform, from [radix, groups, run] to [groups, radix, run]. Result k of group g is turned
// by twiddle number g k `twiddle_step`.
template <class T>
struct FourierPass {
  int64_t radix;  // 2, 3, 4 or 5.
  int64_t groups, run;
  SplitComplex<T> x, y;
  SplitComplex<const T> twiddles;
  int64_t twiddle_step;
};

// For float and double, on the calling thread.
template <class T>
struct FourierKernels {
  void (*pass)(const FourierPass<T>& pass);
};

}  // namespace ortolan
