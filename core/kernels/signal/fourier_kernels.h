#pragma once

#include <cstdint>

#include "kernels/dispatch.h"

namespace ortolan {

// Complex numbers, with all the real parts before all the imaginary ones.
template <class T>
struct SplitComplex {
  T *real, *imaginary;
};

// One pass of the Stockham FFT, from [radix, groups, run] to [groups, radix, run]. Result k of group g is multiplied by
// twiddle factor number g k `twiddle_step`. Each pass moves one factor of the length from `groups` to `run`, so the
// output is in order without a bit reversal. Vectors run along `run`. For one transform of length 12:
//
//    pass   radix   groups   run
//    1      4       3        1
//    2      3       1        4
template <class T>
struct FourierPass {
  int64_t radix;  // 2, 3, 4 or 5.
  int64_t groups, run;
  SplitComplex<T> x, y;
  SplitComplex<const T> twiddles;
  int64_t twiddle_step;
};

// Moves signals to and from arrays that hold one in each of kLanes lanes.
struct SignalLanes {
  static constexpr int64_t kLanes = 16;

  // to[i][lane] = signals[lane][i] window[i], where the window may be null.
  void (*gather)(const float* const* signals, int64_t count, const float* window, float* to);
  // signals[lane][i] = scale from[i][lane], for the first `lanes`. With `odd`, the two take turns to give a value.
  void (*scatter)(const float* from, const float* odd, int64_t count, float scale, float* const* signals,
                  int64_t lanes);
};

// For float and double, on the calling thread.
template <class T>
struct FourierKernels {
  void (*pass)(const FourierPass<T>& pass);
};

}  // namespace ortolan
