// Operators that view, copy, pick or fill.

#include <algorithm>

#include "ops/index/locators.h"
#include "ops/shape/layout.h"
#include "ops/shape/tiling.h"
#include "providers/cuda/kernels/indexing.h"
#include "providers/cuda/ops/family.h"
#include "providers/cuda/ops/gather.h"
#include "tensor/convert.h"

namespace ortolan::cuda {
namespace {

struct Reshape : DeviceCode {
  void Run(Step& step) const override { step.Set(0, Reshaped(step.stream(), step.In(0), step.OutShape(0))); }
};

struct Concat : DeviceCode {
  int64_t axis;

  explicit Concat(const Node& node, int64_t usual_axis = 0) : axis(node.attributes.Int("axis", usual_axis)) {}

  void Run(Step& step) const override {
    SmallVector<const Tensor*> parts;
    for (size_t input = 0; input < step.InputCount(); ++input) parts.push_back(&step.In(input));
    const Tensor y = step.IsResult(0) ? step.Out(0) : step.OutInOrder(0, SharedOrder(parts));
    int64_t start = 0;
    for (const Tensor* part : parts) {
      Copy(step.stream(), *part, y.Sliced(axis, start, part->dim(axis)));
      start += part->dim(axis);
    }
  }
};

struct Tile : DeviceCode {
  void Run(Step& step) const override {
    const Tensor y = step.Out(0), repeated = Repeated(step.In(0), y.shape());
    Copy(step.stream(), repeated, y.ViewAs(repeated.shape()));
  }
};

struct Pad : DeviceCode {
  explicit Pad(const Node& node) {
    Require(node.attributes.String("mode", "constant") == "constant", "its CUDA kernel only pads with a constant");
  }

  void Run(Step& step) const override {
    Tensor kept = step.In(0), middle = step.OutInOrder(0, MemoryOrder(kept));
    const bool has_value = step.Has(2) && step.In(2).size() == 1;
    Copy(step.stream(), has_value ? step.In(2).ViewAs({}) : ScalarOfType(kept.type(), 0), middle);
    const std::vector<int64_t> pads = ToIntegers(step.In(1));
    const Shape axes = step.Has(3) ? NormalizeAxes(ToIntegers(step.In(3)), kept.rank()) : Shape();
    for (size_t i = 0; i < pads.size() / 2; ++i) {
      const int64_t axis = step.Has(3) ? axes[i] : static_cast<int64_t>(i);
      const int64_t begin = std::clamp<int64_t>(pads[i], 0, middle.dim(axis));
      const int64_t count = std::clamp(pads[i] + kept.dim(axis), begin, middle.dim(axis)) - begin;
      if (count == 0) return;
      kept = kept.Sliced(axis, begin - pads[i], count);
      middle = middle.Sliced(axis, begin, count);
    }
    Copy(step.stream(), kept, middle);
  }
};

struct ConstantOfShape : DeviceCode {
  Tensor value;

  explicit ConstantOfShape(const Node& node)
      : value(node.attributes.Has("value") ? node.attributes.TensorNamed("value") : Tensor::Scalar(0.0F)) {}

  void Run(Step& step) const override { Copy(step.stream(), value, step.Out(0)); }
};

struct Range : DeviceCode {
  void Run(Step& step) const override {
    Tensor y = step.Out(0);
    RangeProblem problem{.type = y.type(), .y = y.raw(), .count = y.size()};
    if (IsFloat(y.type())) {
      problem.start = ToDouble(step.In(0));
      problem.delta = ToDouble(step.In(2));
    } else {
      problem.integer_start = ToInteger(step.In(0));
      problem.integer_delta = ToInteger(step.In(2));
    }
    step.stream().Start(problem);
  }
};

struct Trilu : DeviceCode {
  bool upper;

  explicit Trilu(const Node& node) : upper(node.attributes.Flag("upper", true)) {}

  void Run(Step& step) const override {
    Stream& stream = step.stream();
    const Tensor& x = step.In(0);
    const int64_t diagonal = step.Has(1) ? std::clamp(ToInteger(step.In(1)), -kMaxElements, kMaxElements) : 0;
    const Tensor rows = WithNewAxis(CountTo(stream, x.dim(-2)), 1), columns = CountTo(stream, x.dim(-1));
    const Tensor edge = Map(stream, MapProblem::kAdd, {rows, Tensor::Scalar(diagonal)});
    const Tensor kept = Map(stream, MapProblem::kLessOrEqual, {upper ? edge : columns, upper ? columns : edge});
    MapInto(stream, {MapProblem::kSelect}, {x, Tensor(), kept}, step.Out(0));
  }
};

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

struct TensorScatter : DeviceCode {
  int64_t axis;

  explicit TensorScatter(const Node& node) : axis(node.attributes.Int("axis", -2)) {
    Require(node.attributes.String("mode", "linear") == "linear", "its CUDA kernel has only the linear mode");
  }

  void Run(Step& step) const override {
    const Tensor &past = step.In(0), &update = step.In(1), cache = step.Out(0);
    const int64_t length = cache.dim(axis), steps = update.dim(axis);
    const std::vector<int64_t> starts = step.Has(2) ? ToIntegers(step.In(2)) : std::vector<int64_t>(cache.dim(0), 0);
    for (const int64_t start : starts) {
      Require(start >= 0 && start <= length - steps, "{} steps from index {} are outside 0..{} of {}", steps, start,
              length - 1, step.Name(0));
    }
    if (cache.raw() != past.raw()) Copy(step.stream(), past, cache);
    // Neighbouring items with one start go together.
    for (int64_t first = 0, end = 0; first < cache.dim(0); first = end) {
      while (end < cache.dim(0) && starts[end] == starts[first]) ++end;
      Copy(step.stream(), update.Sliced(0, first, end - first),
           cache.Sliced(0, first, end - first).Sliced(axis, starts[first], steps));
    }
  }
};

}  // namespace

void GatherInto(Stream& stream, const Tensor& x, int64_t axis, const Tensor& indices, bool negative_counts_back,
                FaultSite bad_index, Tensor y) {
  const GatherProblem problem{
      .picks = indices.size(), .coordinates = 1, .negative_counts_back = negative_counts_back, .bad_index = bad_index};
  StartGather(stream, problem, x, axis, indices, std::move(y));
}

DeviceOperators MovementOperators() {
  constexpr Needs kRestOnHost = {.on_host = ~1U}, kAllOnHost = {.on_host = Needs::kAll};
  static constexpr DeviceOperator kOperators[] = {
      {"Identity", kRestOnHost},
      {"Transpose", kRestOnHost},
      {"Expand", kRestOnHost},
      {"Slice", kRestOnHost},
      {"Split", kRestOnHost},
      Implement<Reshape>("Reshape", kRestOnHost),
      Implement<Reshape>("Flatten", kRestOnHost),
      Implement<Reshape>("Squeeze", kRestOnHost),
      Implement<Reshape>("Unsqueeze", kRestOnHost),
      Implement<Concat>("Concat", {.as_arguments = Needs::kAll}),
      Implement<Concat, 2>("ortolan:Append"),
      Implement<Tile>("Tile", kRestOnHost),
      Implement<Pad>("Pad", {.on_host = 0b1010, .as_arguments = 0b100}),
      Implement<ConstantOfShape>("ConstantOfShape", kAllOnHost),
      Implement<Range>("Range", kAllOnHost),
      Implement<Trilu>("Trilu", kRestOnHost),
      Implement<Gather>("Gather", {.as_arguments = 0b10}),
      Implement<GatherND>("GatherND"),
      Implement<TensorScatter>("TensorScatter", {.on_host = 0b100, .caches = 1}),
  };
  return kOperators;
}

}  // namespace ortolan::cuda
