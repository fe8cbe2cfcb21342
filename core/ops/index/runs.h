#pragma once

// Every gather and scatter moves runs of consecutive elements between a dense list and places in another tensor.

#include <span>

#include "base/threads/context.h"
#include "ortolan/function_ref.h"
#include "tensor/tensor.h"

namespace ortolan {

struct Runs {
  int64_t length;
  // Writes where the runs from `first` on start, in elements from the other tensor's first. Any thread may call it.
  FunctionRef<void(int64_t first, std::span<int64_t> offsets)> locate;
  // Runs in different groups of this many never write to the same place. 0 if any two runs might.
  int64_t group = 0;
};

// Fills `list` from `source`.
void GatherRuns(const Context& context, const Tensor& source, const Runs& runs, Tensor list);

// Fills `result` with the slices of a dense tensor at some positions along an axis.
void GatherSlices(const Context& context, const Tensor& source, int64_t axis, std::span<const int64_t> positions,
                  Tensor result);

enum class ScatterReduction : uint8_t { kNone, kAdd, kMultiply, kMax, kMin, kMean };

// Merges `list` into a dense tensor. Runs that share a place arrive in their order.
void ScatterRuns(const Context& context, const Tensor& list, const Runs& runs, ScatterReduction reduction,
                 Tensor target);

}  // namespace ortolan
