#pragma once

// How the large constants of a model get from its file into the form that a run reads.
//
//     file --Defer--> weights --Defer--> folded weights --Derived--> packed weights --> WeightKeeper
//
// Reading and folding are deferred until something looks at the elements, which is usually the rule that packs them. So
// at most one layer's weights are in memory twice, and a rule that goes through them with ReadSlices needs only a piece
// at a time. If the keeper finds the packed weights in a cache, nothing before them is ever read or computed. The
// passes run all the same, and any of them that does look at a weight gets its true elements. A cache can therefore
// only save time, and a pass needs to know nothing of it.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "base/digest.h"
#include "base/threads/context.h"
#include "graph/graph.h"
#include "graph/recipe.h"

namespace ortolan {

// A build for size does without the code of MadeOnce, and shares packed weights only once they are made.
#ifdef ORTOLAN_FOR_SIZE
inline constexpr bool kMakesOnce = false;
#else
inline constexpr bool kMakesOnce = true;
#endif

// Where the weights that a run reads are held. Find may be called from any thread.
class WeightKeeper {
 public:
  virtual ~WeightKeeper() = default;

  virtual Digest KeyOf(const Recipe& /*recipe*/) { return {}; }
  // What an earlier load has made under a key, or no tensor.
  virtual Tensor Find(const Digest& /*key*/) const { return {}; }
  // Weights that are held already and equal a deferred tensor, or no tensor. It does not make the whole of that one.
  virtual Tensor FindEqual(const Tensor& /*deferred*/) const { return {}; }
  // Weights that are held already and were made by an equal recipe, or else those of `make`: see MadeOnce. The
  // recipe's tensors are read a piece at a time, into `temporary`.
  virtual Tensor FindOrMake(const Context& temporary, const Recipe& recipe, FunctionRef<Tensor()> make) = 0;
  // Takes a dense tensor that will never be written again, and gives an equal one to use in its place.
  virtual Tensor Keep(const Digest& key, const Tensor& made) = 0;
};

// Makes a part of a deferred tensor without the rest. It sees the elements as [any, slices, stride].
struct Slicer {
  int64_t slices = 0, stride = 0;
  // Gives the elements of some slices, in their order, as a tensor of any shape and strides.
  std::function<Tensor(const Context& context, int64_t first, int64_t count)> make;
};

// Serves one load, on its thread.
class WeightLoader {
 public:
  // Gives a dense tensor in the context's memory.
  using Maker = std::function<Tensor(const Context& context)>;

  // Smaller tensors take less time to read than to keep track of.
  static constexpr size_t kFewestDeferredBytes = 16 << 10;

  // `context` allocates what lasts, and `temporary` what will be packed and freed.
  WeightLoader(const Context& context, const Context& temporary, WeightKeeper& keeper);
  WeightLoader(const WeightLoader&) = delete;
  WeightLoader& operator=(const WeightLoader&) = delete;
  ~WeightLoader();

  const Context& context() const { return context_; }
  const Context& temporary() const { return temporary_; }
  // Of the deferred tensors that are made from no others, which are the model's weights as it stores them.
  uint64_t stored_bytes() const { return stored_bytes_; }

  // The loader that is at work on this thread. Null if there is none, or it has finished.
  static WeightLoader* Current();
  // The loader of any deferred tensor among these. Null if there is none, or it has finished.
  static WeightLoader* Of(std::span<const Tensor> tensors);
  // The key of a deferred tensor's recipe, with its place among the elements. It does not make them.
  static Digest KeyOf(const Tensor& deferred);
  // Null unless it is a deferred tensor that has a slicer, and whose elements have not been made.
  static const Slicer* SlicerOf(const Tensor& tensor);
  // The size of the largest of the deferred tensors among these, and of all that they are made from.
  static uint64_t LargestSource(std::span<const Tensor> tensors);

  Tensor Defer(DataType type, Shape shape, const Recipe& recipe, Maker make, Slicer slicer = {});
  Tensor Derive(const Recipe& recipe, FunctionRef<Tensor()> make);
  Tensor MakeOnce(const Recipe& recipe, FunctionRef<Tensor()> make, uint64_t bytes);
  double Measure(const Recipe& recipe, FunctionRef<double()> measure);

  // Keeps a file that deferred tensors read open until the load ends, unless many are open already.
  void Hold(const std::shared_ptr<const File>& file);

  // Makes each deferred tensor that is still in use, and gives the large constants of the graph to the keeper.
  void Finish(Graph& graph);

 private:
  class Elements;

  bool IsWorthComparing(uint64_t bytes) const;
  void KeepConstants(const Graph& graph);

  Context context_, temporary_;
  WeightKeeper& keeper_;
  WeightLoader* outer_;  // The load on this thread that has started this one, if any has.
  std::thread::id thread_ = std::this_thread::get_id();
  std::vector<std::weak_ptr<Elements>> deferred_;
  std::vector<std::shared_ptr<const File>> files_;
  uint64_t stored_bytes_ = 0;
  bool measuring_ = false, finished_ = false;
  std::vector<std::shared_ptr<Elements>> measured_;  // Those that were made only to be measured.
};

// Gives what `make` does, which is a dense tensor of numbers or none, and no view of an input. A cache may have it, in
// which case `make` is not called. So all that reads large weights belongs in `make`, and it must have no other effect.
Tensor Derived(const Recipe& recipe, FunctionRef<Tensor()> make);

// The same for the tables that an operator's constructor builds from its attributes. `make` is given the context of the
// load that is in progress on this thread. As for MadeOnce, the step and the attributes must alone decide the result.
Tensor DerivedFromAttributes(std::string step, const Attributes& attributes, FunctionRef<Tensor(const Context&)> make);

// The same for a number that a pass wants to know of weights which are packed only later. They do not stay in memory.
double Measured(const Recipe& recipe, FunctionRef<double()> measure);

// The same for weights that are rearranged now and packed later. `make` is called when their elements are needed, so it
// must hold all that it uses by value.
Tensor Rearranged(const Context& context, DataType type, Shape shape, const Recipe& recipe, WeightLoader::Maker make,
                  Slicer slicer = {});

// Gives what `make` does, which is a dense tensor of numbers. During a load, large weights that are in use are given
// without calling it, if they came from an equal recipe in any model. So this recipe must alone decide the result,
// whatever the options. `bytes` is the size of the result, if that may be more than the inputs take.
Tensor MadeOnce(const Recipe& recipe, FunctionRef<Tensor()> make, uint64_t bytes = 0);

// The axis along which ReadSlices can make a part of a tensor without the rest, if there is one.
std::optional<int64_t> SlicedAxis(const Tensor& tensor);

// The elements of tensor.Sliced(axis, first, count), with any strides. Along the SlicedAxis, only those are read or
// computed, and nothing but the result holds them.
Tensor ReadSlices(const Tensor& tensor, int64_t axis, int64_t first, int64_t count);

// Gives what `make` does. Meanwhile it shows `watch` each part that ReadSlices gets from a slicer on this thread.
using SliceWatcher = FunctionRef<void(const Tensor& tensor, int64_t first, int64_t count, const Tensor& elements)>;
Tensor WatchSlices(FunctionRef<Tensor()> make, SliceWatcher watch);

}  // namespace ortolan
