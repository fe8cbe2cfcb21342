#pragma once

#include <cstddef>
#include <map>
#include <memory>

#include "base/threads/context.h"
#include "graph/weight_loader.h"
#include "tensor/tensor.h"

namespace ortolan {

// Keeps one copy of equal weights for all sessions of an Env. It holds no reference itself, so the memory is freed with
// its last user, who may outlive the store. Any thread may use it, and so may the child of a fork.
//
// Weights are found by their bytes, which for packed weights begin with the layout (see ops/common/weights.h). A hash
// of a small sample picks the candidates, and a comparison of all bytes decides. New weights are therefore hardly read,
// and different ones are never confused.
class WeightStore {
 public:
  // Gives a read-only tensor equal to `weights`, in the memory of earlier equal ones if those are still in use.
  // `weights` is dense, holds no strings, and must never be written again.
  Tensor Intern(const Context& context, const Tensor& weights);

 private:
  // os::ProcessMutex() guards these. Entries with one hash are in the order of their arrival.
  std::multimap<size_t, std::weak_ptr<const Tensor>> entries_;
  size_t size_after_pruning_ = 0;
};

// Keeps the weights of a load in a store.
class SharingKeeper : public WeightKeeper {
 public:
  SharingKeeper(WeightStore& store, const Context& context) : store_(store), context_(context) {}

  Tensor Keep(const Digest& /*key*/, const Tensor& made) override { return store_.Intern(context_, made); }

 private:
  WeightStore& store_;
  const Context& context_;
};

}  // namespace ortolan
