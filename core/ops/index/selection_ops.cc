// Operators whose result's size depends on the elements.

#include <algorithm>
#include <numeric>

#include "ops/common/family.h"
#include "ops/index/distinct.h"
#include "ops/index/runs.h"
#include "ops/shape/rules.h"

namespace ortolan {
namespace {

// A dense bool tensor that says which elements are not 0 or "".
Tensor Truth(const Context& context, const Tensor& x) {
  const DataType type = x.type();
  if (type == DataType::kBool || IsNumber(type)) return Converted(context, x, DataType::kBool);
  Tensor truth(DataType::kBool, x.shape(), context.memory());
  bool* const out = truth.data<bool>();
  context.ParallelFor(x.size(), 3, [&](Chunk chunk) {
    const auto* floats = reinterpret_cast<const float*>(x.raw());
    const auto* doubles = reinterpret_cast<const double*>(x.raw());
    for (int64_t i = chunk.begin; i < chunk.end; ++i) {
      out[i] = type == DataType::kString      ? !x.data<std::string>()[i].empty()
               : type == DataType::kComplex64 ? floats[2 * i] != 0 || floats[2 * i + 1] != 0
                                              : doubles[2 * i] != 0 || doubles[2 * i + 1] != 0;
    }
  });
  return truth;
}

// The true elements of a dense bool tensor, counted by blocks so that threads know where to write theirs.
class TrueElements {
 public:
  TrueElements(const Context& context, const Tensor& truth)
      : context_(context),
        truth_(reinterpret_cast<const uint8_t*>(truth.raw()), truth.size()),
        blocks_(CeilDivide(truth.size(), kBlock)),
        starts_(context, blocks_ + 1) {
    int64_t* const starts = starts_.data();
    starts[0] = 0;
    context.ParallelFor(blocks_, kBlock / 8.0, [&](Chunk chunk) {
      for (int64_t block = chunk.begin; block < chunk.end; ++block) {
        uint16_t count = 0;
        for (const uint8_t flag : Flags(block)) count += flag != 0;
        starts[block + 1] = count;
      }
    });
    std::partial_sum(starts, starts + blocks_ + 1, starts);
  }

  int64_t count() const { return starts_.data()[blocks_]; }

  // Hands over their flat indices in rising runs, each with the number of those before it.
  void ForEach(FunctionRef<void(int64_t before, std::span<const int64_t> indices)> body) const {
    context_.ParallelFor(blocks_, 3 * kBlock, [&](Chunk chunk) {
      int64_t indices[kBlock];
      for (int64_t block = chunk.begin; block < chunk.end; ++block) {
        const int64_t* const start = starts_.data() + block;
        if (start[0] == start[1]) continue;
        size_t count = 0;
        int64_t index = block * kBlock;
        for (const uint8_t flag : Flags(block)) {
          indices[count] = index++;
          count += flag != 0;
        }
        body(*start, {indices, std::min<size_t>(count, start[1] - start[0])});
      }
    });
  }

 private:
  static constexpr int64_t kBlock = 1024;

  std::span<const uint8_t> Flags(int64_t block) const {
    const std::span rest = truth_.subspan(block * kBlock);
    return rest.first(std::min<size_t>(kBlock, rest.size()));
  }

  const Context& context_;
  std::span<const uint8_t> truth_;
  int64_t blocks_;
  Scratch<int64_t> starts_;
};

struct NonZero {
  void Infer(Shapes& io) const {
    io.Out(0) = {DataType::kInt64, Dims{io.In(0).shape ? Dim(io.Rank(0)) : Dim::UnknownSize(), Dim::UnknownSize()}};
  }

  void Run(Call& call) const {
    const Tensor truth = Truth(call.context(), call.In(0));
    const TrueElements elements(call.context(), truth);
    int64_t* const coordinates = call.Out(0, {truth.rank(), elements.count()}).data<int64_t>();
    elements.ForEach([&](int64_t before, std::span<const int64_t> indices) {
      for (int64_t axis = 0; axis < truth.rank(); ++axis) {
        const int64_t size = truth.dim(axis), stride = truth.stride(axis);
        int64_t* out = coordinates + axis * elements.count() + before;
        // Consecutive elements usually share their outer coordinates, so those are recomputed only when they change.
        int64_t origin = 0, coordinate = 0, end = 0;
        for (const int64_t index : indices) {
          if (index >= end) {
            coordinate = index / stride % size;
            origin = index - coordinate;
            end = stride == 1 ? origin + size : (index / stride + 1) * stride;
          }
          *out++ = stride == 1 ? index - origin : coordinate;
        }
      }
    });
  }
};

// Picks slices along an axis or, without one, elements.
struct Selection {
  std::optional<int64_t> axis;

  explicit Selection(const Attributes& attributes) {
    if (attributes.Has("axis")) axis = attributes.Int("axis");
  }

  void InferPicked(Shapes& io, const Dim& count) const {
    io.Out(0).type = io.In(0).type;
    Dims shape = axis ? io.Shape(0) : Dims(1);
    shape[NormalizeAxis(axis.value_or(0), std::ssize(shape))] = count;
    io.Out(0).shape = std::move(shape);
  }

  Tensor Source(const Call& call) const { return axis ? call.In(0) : call.In(0).ViewAs({call.In(0).size()}); }
  int64_t Axis(const Tensor& source) const { return NormalizeAxis(axis.value_or(0), source.rank()); }

  void Pick(Call& call, const Tensor& source, std::span<const int64_t> positions) const {
    Shape shape = source.shape();
    shape[Axis(source)] = std::ssize(positions);
    GatherSlices(call.context(), source, Axis(source), positions, call.Out(0, shape));
  }
};

struct Compress : Selection {
  using Selection::Selection;

  void Infer(Shapes& io) const {
    InferPicked(io, Dim::UnknownSize());
    Require(io.Type(1) == DataType::kBool, "needs a condition of type bool, got {}", io.In(1));
  }

  void Run(Call& call) const {
    const Tensor source = Source(call);
    const TrueElements elements(call.context(), call.In(1));
    const Scratch<int64_t> scratch(call.context(), elements.count());
    const std::span positions(scratch.data(), elements.count());
    elements.ForEach([&](int64_t before, std::span<const int64_t> indices) {
      std::copy(indices.begin(), indices.end(), positions.begin() + before);
    });
    // As in onnxruntime, a condition may be longer than the axis.
    const auto end = std::lower_bound(positions.begin(), positions.end(), source.dim(Axis(source)));
    Pick(call, source, {positions.begin(), end});
  }
};

struct Unique : Selection {
  bool sorted;

  explicit Unique(const Attributes& attributes) : Selection(attributes), sorted(attributes.Flag("sorted", true)) {}

  void Infer(Shapes& io) const {
    const Dim count = Dim::UnknownSize();
    io.Out(1) = io.Out(3) = {DataType::kInt64, Dims{count}};
    io.Out(2) = {DataType::kInt64, UnknownSizes(1)};
    InferPicked(io, count);
    io.Out(2).shape = Dims{axis ? io.Shape(0)[NormalizeAxis(*axis, io.Rank(0))] : Product(io.Shape(0))};
  }

  void Run(Call& call) const {
    const Tensor source = Source(call);
    const Distinct distinct = FindDistinct(call.context(), source, Axis(source), sorted);
    Pick(call, source, distinct.first_places.values<int64_t>());
    size_t output = 1;
    for (const Tensor& list : {distinct.first_places, distinct.numbers, distinct.counts}) {
      if (call.Wants(output)) Copy(call.context(), list, call.Out(output, list.shape()));
      ++output;
    }
  }
};

}  // namespace

Operators SelectionOps() {
  static constexpr Operator kOperators[] = {
      Define<NonZero>("NonZero"),
      Define<Compress>("Compress", {.inputs = 2}),
      Define<Unique>("Unique", {.outputs = {1, 4}}),
  };
  return kOperators;
}

}  // namespace ortolan
