#pragma once

// The micro-kernels for uint8 inputs and int8 weights, whose sums are exact. A group is a word of four values, so a row
// of a panel is b[0..3][0] b[0..3][1] and so on. With Arm's i8mm, a group is two words. The kernels leave raw sums for
// one of the output stages of int8_output.h.
//
// A row of the left-hand side is made of runs, such as the lines of a convolution's window. LeftBlock::data is an array
// with a pointer for each row, and a run starts at that pointer plus the run's offset.
//
// Without VNNI, x86 multiplies fastest in steps of two words. The products of values 0, 1, 4 and 5 of a step are then
// added in one int16, and those of 2, 3, 6 and 7 in another. Such a sum can overflow, which int8_outliers.h and
// int8_overflow.h prevent in two different ways.

#include <cstdint>

#include "kernels/dispatch.h"
#include "kernels/gemm/int8_output.h"
#include "kernels/gemm/micro_kernel.h"

namespace ortolan {

// One entry of a list of outliers. For each column of one vector, it has up to four weights whose inputs all lie in
// the same 16 bytes of a run.
struct Int8Outlier {
  static constexpr int kInputs = 16;

  uint32_t run, block;
};

// The outliers of a filter. The vectors of columns are numbered through all panels and matrices.
struct Int8Outliers {
  const int64_t* starts =
      nullptr;  // Vector v has the entries from starts[v] to starts[v + 1]. Null if there is no list.
  const Int8Outlier* entries = nullptr;
  const int8_t* values = nullptr;  // Two vectors for each entry: where in the block the inputs are, and the weights.
};

// The steps of an input that may overflow, for each set of kBandRows consecutive rows.
struct Int8Overflows {
  enum Count : uint8_t { kNone, kFew, kMany };

  const Count* counts = nullptr;
  const uint64_t* rows = nullptr;  // [set, step], with a bit for each row of the set.
  int64_t band_stride = 0;
};

// The `parameters` of these kernels and of their output stages.
struct Int8Parameters {
  Int8Output output;  // First, so that an output stage need know no more.
  const int64_t* run_offsets;
  int64_t matrix_vectors;  // The vectors of columns in one matrix.
  Int8Outliers outliers;
  Int8Overflows overflows;
};

struct Int8Kernels {
  static constexpr auto kTables = kInt8Tables;

  MicroKernel dense;  // Takes any weights.
  // Column c reads the input at c, so this is a depthwise convolution with a tap for each run. A group is one int16, in
  // 32 bits. It reads whole vectors of inputs.
  MicroKernel depthwise;
  // What `dense` subtracts from each input, for an instruction that takes two signed operands.
  int input_shift;

  // The rest is only where steps of two words are faster. The first needs weights from which the outliers have been
  // taken. The second takes whole weights, and corrects the sums of `overflows`.
  MicroKernel with_outliers, checked;
  // Sets the bit of a row for each step where four inputs that share an int16 have a squared norm above the safe one.
  // It reads `safe_norms` and writes `rows` in whole vectors, even past their ends.
  void (*find_overflows)(const BlockProduct& band, const int32_t* safe_norms, uint64_t* rows);
};

}  // namespace ortolan
