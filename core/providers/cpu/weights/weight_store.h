#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/keyed_hash.h"
#include "base/threads/context.h"
#include "graph/weight_loader.h"
#include "providers/cpu/weights/origin.h"
#include "tensor/tensor.h"

namespace ortolan {

// Keeps one copy of equal weights for all sessions of an Env. It holds no reference itself, so the memory is freed with
// its last user, who may outlive the store. Any thread may use it, and so may the child of a fork.
//
// Weights are found by their bytes, which for packed weights begin with the layout (see ops/common/weights.h). A hash
// of a small sample picks the candidates, and a comparison of all bytes decides. New weights are therefore hardly read,
// and different ones are never confused. Large packed weights are also found by their origin (origin.h), before a
// second copy has been made.
class WeightStore {
 public:
  // Gives a read-only tensor equal to `weights`, in the memory of earlier equal ones if those are still in use.
  // `weights` is dense, holds no strings, and must never be written again.
  Tensor Intern(const Context& context, const Tensor& weights);
  // Gives weights in the store that equal a deferred tensor, which it reads a piece at a time; or no tensor.
  Tensor FindEqual(const Context& context, const Tensor& deferred) const;
  // Gives the weights in the store that an equal recipe has made, or else interns those of `make`.
  Tensor FindOrMake(const Context& context, const Recipe& recipe, FunctionRef<Tensor()> make);

 private:
  using Key = std::pair<size_t, size_t>;  // The size in bytes, and the hash of the sample.
  using Candidates = std::vector<std::shared_ptr<const Tensor>>;

  // The tensor that holds the bytes may have been made with another type and shape.
  struct Product {
    std::vector<Origin::Trace> traces;
    DataType type;
    Shape shape;
    std::weak_ptr<const Tensor> bytes;
  };

  // Gives the entry for these bytes.
  std::shared_ptr<const Tensor> Hold(const Context& context, const Tensor& weights);
  // Needs the lock. Freeing a candidate would take it too, so they are declared outside it, with room for all.
  void Collect(Key first, Key last, Candidates& candidates) const;

  const KeyedHash hash_;
  // os::ProcessMutex() guards these. Entries with one key are in the order of their arrival.
  std::multimap<Key, std::weak_ptr<const Tensor>> entries_;
  size_t size_after_pruning_ = 0;
  std::multimap<std::string, std::shared_ptr<const Product>> by_outline_;
};

// Keeps the weights of a load in a store.
class SharingKeeper : public WeightKeeper {
 public:
  SharingKeeper(WeightStore& store, const Context& context) : store_(store), context_(context) {}

  Tensor FindEqual(const Tensor& deferred) const override { return store_.FindEqual(context_, deferred); }
  Tensor FindOrMake(const Context& temporary, const Recipe& recipe, FunctionRef<Tensor()> make) override {
    return store_.FindOrMake(temporary, recipe, make);
  }
  Tensor Keep(const Digest& /*key*/, const Tensor& made) override { return store_.Intern(context_, made); }

 private:
  WeightStore& store_;
  const Context& context_;
};

}  // namespace ortolan
