#pragma once

#include <cstddef>
#include <map>
#include <memory>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

class Graph;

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

  // Interns the large constants of a graph and its bodies that were allocated from `context`. Any others lie in a
  // mapped file or in the caller's memory, on which no other session may come to depend.
  void InternConstants(const Context& context, Graph& graph);

 private:
  // os::ProcessMutex() guards these. Entries with one hash are in the order of their arrival.
  std::multimap<size_t, std::weak_ptr<const Tensor>> entries_;
  size_t size_after_pruning_ = 0;
};

}  // namespace ortolan
