#pragma once

// Without VNNI, x86 multiplies bytes fastest if four products, from the same halves of two words, are summed in an
// int16. That is exact for any input where the positive weights among the four total 128 at most, and so do the
// negative ones. Most trained weights keep to that. What exceeds it is taken out of the panel, and multiplied in steps
// of its own.

#include <array>
#include <vector>

#include "kernels/gemm/int8_kernels.h"

namespace ortolan {

class RemainderList {
 public:
  RemainderList() = default;
  // Lessens the weights in `words`, which are laid out as Int8Panel has them.
  RemainderList(uint32_t* words, int lanes, int vectors, int64_t runs, int64_t run_words);

  Int8Remainders view() const { return {list_.data(), contents_.data(), starts_.data()}; }

 private:
  // Weights come in the order of their runs and blocks.
  void Add(int vector, int64_t run, int64_t input, int column, int8_t weight);

  size_t vector_bytes_ = 0;
  std::vector<Int8Remainder> list_;
  std::vector<int8_t> contents_;
  std::array<size_t, Int8Kernels::kMostVectors + 1> starts_{};
};

}  // namespace ortolan
