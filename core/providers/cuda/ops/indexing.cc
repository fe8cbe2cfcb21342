// Gathers, scatters, and the choice of the largest elements.

#include "providers/cuda/ops/indexing.h"

#include <algorithm>

#include "base/integer.h"
#include "ops/index/locators.h"
#include "ops/shape/layout.h"
#include "providers/cuda/ops/family.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

void BadIndex(const Fault& fault, Quoted input) { RefuseIndex(fault.value, fault.limit, input); }

// The axes from `axis` on are indexed by tuples of `coordinates`. Each of the outer indices has `picks` of those.
void StartGather(Stream& stream, GatherProblem problem, const Tensor& table, int64_t axis, const Tensor& indices,
                 Tensor y) {
  const Tensor x = Dense(stream, table), numbers = Dense(stream, Converted(stream, indices, DataType::kInt64));
  problem.x = x.raw();
  problem.indices = numbers.data<int64_t>();
  problem.y = y.raw();
  problem.outer = x.SizeOfAxes(0, axis);
  problem.slice_bytes = x.SizeOfAxes(axis + problem.coordinates, x.rank()) * static_cast<int64_t>(SizeOf(x.type()));
  std::copy_n(x.shape().begin() + axis, problem.coordinates, problem.sizes);
  stream.Start(problem);
}

struct Gather : DeviceCode {
  int64_t axis;

  explicit Gather(const Node& node) : axis(node.attributes.Int("axis", 0)) {}

  void Run(Step& step) const override {
    const Tensor &x = step.In(0), &indices = step.In(1);
    const int64_t along = NormalizeAxis(axis, x.rank());
    if (indices.device() != nullptr) {
      return GatherInto(step.stream(), x, along, indices, true, step.Watch(BadIndex), step.Out(0));
    }
    const int64_t position = Position(ToInteger(indices), x.dim(along), step.Name(0));
    step.Set(0, x.Sliced(along, position, 1).ViewAs(step.OutShape(0)));
  }
};

struct GatherND : DeviceCode {
  int64_t batch_axes;

  explicit GatherND(const Node& node) : batch_axes(node.attributes.Int("batch_dims", 0)) {
    const std::optional<Dims>& shape = node.In(0)->info.shape;
    Require(shape && std::ssize(*shape) - batch_axes <= GatherProblem::kMostCoordinates,
            "its CUDA kernel needs data that is known to have at most {} axes", GatherProblem::kMostCoordinates);
  }

  void Run(Step& step) const override {
    const Tensor& indices = step.In(1);
    const int64_t picks = indices.SizeOfAxes(batch_axes, indices.rank() - 1);
    const GatherProblem problem{.picks = picks,
                                .indices_stride = picks * indices.dim(-1),
                                .coordinates = static_cast<int>(indices.dim(-1)),
                                .negative_counts_back = true,
                                .bad_index = step.Watch(BadIndex)};
    StartGather(step.stream(), problem, step.In(0), batch_axes, indices, step.Out(0));
  }
};

void RequireKnownRank(const Node& node) {
  const std::optional<Dims>& shape = node.In(0)->info.shape;
  Require(shape && shape->size() <= PlacesProblem::kMostAxes,
          "its CUDA kernel needs data that is known to have at most {} axes", PlacesProblem::kMostAxes);
}

Tensor FindPlaces(Stream& stream, PlacesProblem problem, const Tensor& indices, const Shape& shape) {
  const Tensor numbers = Dense(stream, Converted(stream, indices, DataType::kInt64));
  Tensor places(DataType::kInt64, shape, stream.arena());
  problem.indices = numbers.data<int64_t>();
  problem.places = places.data<int64_t>();
  problem.count = places.size();
  stream.Start(problem);
  return places;
}

// The indices [lines, kept] of the first keys of each line of a dense matrix. Of `problem`, only the order need be set.
Tensor SortedIndices(Stream& stream, MergeProblem problem, const Tensor& keys, int64_t kept) {
  problem.type = keys.type();
  problem.keys = keys.raw();
  problem.lines = keys.dim(0);
  problem.length = keys.dim(1);
  problem.kept = kept;
  Tensor lists;
  for (problem.span = 1; !lists || problem.span < problem.length; problem.span *= MergeProblem::kFanIn) {
    const int64_t span = problem.span * MergeProblem::kFanIn;
    Tensor merged(DataType::kInt64, {problem.lines, CeilDivide(problem.length, span) * std::min(kept, span)},
                  stream.arena());
    problem.from = lists ? lists.data<int64_t>() : nullptr;
    problem.to = merged.data<int64_t>();
    stream.Start(problem);
    lists = std::move(merged);
  }
  return lists;
}

// The same along an axis of any tensor.
Tensor FirstAlong(Stream& stream, const MergeProblem& order, const Tensor& x, int64_t axis, int64_t kept) {
  Shape axes, shape = x.shape();
  for (int64_t other = 0; other < x.rank(); ++other) {
    if (other != axis) axes.push_back(other);
  }
  axes.push_back(axis);
  const int64_t length = std::exchange(shape[axis], kept);
  const Tensor keys = Dense(stream, x.Permuted(axes)).ViewAs({x.size() / length, length});
  return SortedIndices(stream, order, keys, kept).Strided(shape, DenseStrides(shape, axes));
}

struct GatherElements : DeviceCode {
  int64_t axis;

  explicit GatherElements(const Node& node) : axis(node.attributes.Int("axis", 0)) { RequireKnownRank(node); }

  Tensor Places(Step& step) const {
    const Tensor& x = step.In(0);
    return ElementPlaces(step.stream(), {.negative_counts_back = true, .bad_index = step.Watch(BadIndex)}, x.shape(),
                         NormalizeAxis(axis, x.rank()), step.In(1));
  }

  void Run(Step& step) const override { GatherPlaces(step.stream(), step.In(0), Places(step), step.Out(0)); }
};

ScatterProblem::Merge MergeOf(const Node& node) {
  const std::string reduction = node.attributes.String("reduction", "none");
  Require(reduction != "mean", "its CUDA kernel takes no mean");
  Require(reduction == "none" || node.In(0)->info.type != DataType::kBool, "its CUDA kernel does not reduce bool");
  return node.attributes.Choice<ScatterProblem::Merge>("reduction", "none", {"none", "add", "mul", "max", "min"});
}

// A dense output with the elements of input 0, in that input's own memory where nothing else needs it.
Tensor OutputToUpdate(Step& step) {
  Tensor x = step.Take(0);
  if (!step.IsResult(0) && x.dense() && Writable(x)) {
    step.Set(0, x);
    return x;
  }
  Tensor y = step.Out(0);
  Copy(step.stream(), x, y);
  return y;
}

struct ScatterElements : GatherElements {
  ScatterProblem::Merge merge;

  explicit ScatterElements(const Node& node) : GatherElements(node), merge(MergeOf(node)) {}

  void Run(Step& step) const override {
    const Tensor places = Places(step);
    ScatterInto(step.stream(), merge, places, step.In(2), OutputToUpdate(step));
  }
};

struct ScatterND : DeviceCode {
  ScatterProblem::Merge merge;

  explicit ScatterND(const Node& node) : merge(MergeOf(node)) { RequireKnownRank(node); }

  void Run(Step& step) const override {
    const Tensor &indices = step.In(1), y = OutputToUpdate(step);
    const int64_t coordinates = indices.dim(-1);
    PlacesProblem problem{
        .coordinates = static_cast<int>(coordinates), .negative_counts_back = true, .bad_index = step.Watch(BadIndex)};
    for (int64_t axis = 0; axis < coordinates; ++axis) {
      problem.indexed[axis] = {y.dim(axis), y.SizeOfAxes(axis + 1, coordinates)};
    }
    const Tensor places = FindPlaces(step.stream(), problem, indices, {indices.SizeOfAxes(0, indices.rank() - 1)});
    ScatterInto(step.stream(), merge, places, step.In(2), y);
  }
};

struct TensorScatter : DeviceCode {
  int64_t axis;
  bool circular;

  explicit TensorScatter(const Node& node)
      : axis(node.attributes.Int("axis", -2)), circular(node.attributes.String("mode", "linear") == "circular") {}

  void Run(Step& step) const override {
    const Tensor &past = step.In(0), &update = step.In(1), cache = step.Out(0);
    const int64_t length = cache.dim(axis), steps = update.dim(axis);
    std::vector<int64_t> starts = step.Has(2) ? ToIntegers(step.In(2)) : std::vector<int64_t>(cache.dim(0), 0);
    for (int64_t& start : starts) {
      if (circular) start = (start % length + length) % length;
      Require(circular || (start >= 0 && start <= length - steps), "{} steps from index {} are outside 0..{} of {}",
              steps, start, length - 1, step.Name(0));
    }
    if (cache.raw() != past.raw()) Copy(step.stream(), past, cache);
    // Neighbouring items with one start go together.
    for (int64_t first = 0, end = 0; first < cache.dim(0); first = end) {
      while (end < cache.dim(0) && starts[end] == starts[first]) ++end;
      const Tensor from = update.Sliced(0, first, end - first), to = cache.Sliced(0, first, end - first);
      const int64_t fitting = std::min(steps, length - starts[first]), wrapped = steps - fitting;
      Copy(step.stream(), from.Sliced(axis, 0, fitting), to.Sliced(axis, starts[first], fitting));
      if (wrapped > 0) Copy(step.stream(), from.Sliced(axis, fitting, wrapped), to.Sliced(axis, 0, wrapped));
    }
  }
};

struct ArgExtreme : DeviceCode {
  int64_t axis;
  MergeProblem order;

  ArgExtreme(const Node& node, bool largest)
      : axis(node.attributes.Int("axis", 0)),
        order{.largest_first = largest, .nan_first = true, .later_first = node.attributes.Flag("select_last_index")} {}

  void Run(Step& step) const override {
    const Tensor& x = step.In(0);
    step.Set(0, FirstAlong(step.stream(), order, x, NormalizeAxis(axis, x.rank()), 1).ViewAs(step.OutShape(0)));
  }
};

struct TopK : DeviceCode {
  int64_t axis;
  bool largest;

  explicit TopK(const Node& node)
      : axis(node.attributes.Int("axis", -1)), largest(node.attributes.Flag("largest", true)) {
    RequireKnownRank(node);
  }

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor& x = step.In(0);
    const int64_t along = NormalizeAxis(axis, x.rank());
    const Tensor indices =
        FirstAlong(stream, {.largest_first = largest, .nan_first = largest}, x, along, step.OutShape(0)[along]);
    if (step.Wants(0)) GatherPlaces(stream, x, ElementPlaces(stream, {}, x.shape(), along, indices), step.Out(0));
    step.Set(1, indices);
  }
};

}  // namespace

void GatherInto(Stream& stream, const Tensor& x, int64_t axis, const Tensor& indices, bool negative_counts_back,
                FaultSite bad_index, Tensor y) {
  const GatherProblem problem{
      .picks = indices.size(), .coordinates = 1, .negative_counts_back = negative_counts_back, .bad_index = bad_index};
  StartGather(stream, problem, x, axis, indices, std::move(y));
}

Tensor ElementPlaces(Stream& stream, PlacesProblem problem, const Shape& shape, int64_t axis, const Tensor& indices) {
  const Shape strides = DenseStrides(shape);
  problem.rank = static_cast<int>(shape.size());
  for (int64_t each = 0; each < problem.rank; ++each) {
    problem.own[each] = {indices.dim(each), each == axis ? 0 : strides[each]};
  }
  problem.coordinates = 1;
  problem.indexed[0] = {shape[axis], strides[axis]};
  return FindPlaces(stream, problem, indices, indices.shape());
}

void GatherPlaces(Stream& stream, const Tensor& x, const Tensor& places, Tensor y) {
  GatherInto(stream, Dense(stream, x).ViewAs({x.size()}), 0, places, false, {}, std::move(y));
}

void ScatterInto(Stream& stream, ScatterProblem::Merge merge, const Tensor& places, const Tensor& updates, Tensor y) {
  if (updates.size() == 0) return;
  const int64_t count = places.size();
  const Tensor order = SortedIndices(stream, {}, places.ViewAs({1, count}), count), list = Dense(stream, updates);
  stream.Start(ScatterProblem{y.type(), merge, list.raw(), y.raw(), places.data<int64_t>(), order.data<int64_t>(),
                              count, list.size() / count});
}

DeviceOperators IndexingOperators() {
  static constexpr DeviceOperator kOperators[] = {
      Implement<Gather>("Gather", {.as_arguments = 0b10}),
      Implement<GatherND>("GatherND"),
      Implement<TensorScatter>("TensorScatter", {.on_host = 0b100, .caches = 1}),
      Implement<GatherElements>("GatherElements"),
      Implement<ScatterElements>("ScatterElements"),
      Implement<ScatterND>("ScatterND"),
      Implement<ArgExtreme, true>("ArgMax"),
      Implement<ArgExtreme, false>("ArgMin"),
      Implement<TopK>("TopK", {.on_host = 0b10}),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
