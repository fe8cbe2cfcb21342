#pragma once

#include <cstdint>

#include "base/threads/context.h"
#include "graph/patch.h"

namespace ortolan {

// Replaces nodes whose inputs are all constants by their results. The results of deferred weights are deferred too.
class Folder {
 public:
  // A result may be this large, or 8 times its inputs, as 4-bit weights are in float32. A larger one is computed in
  // every run.
  static constexpr int64_t kMaxResultBytes = 64 << 20;
  static constexpr int64_t kMaxGrowth = 8;

  // `weight_bytes` is the size of the model's own constants, which bounds how much all results together may add.
  Folder(const Context& context, int64_t weight_bytes)
      : context_(context), spare_bytes_(8 * kMaxResultBytes + kMaxGrowth * weight_bytes) {}

  bool Fold(Patch& patch);

 private:
  const Context& context_;
  int64_t spare_bytes_;
};

}  // namespace ortolan
