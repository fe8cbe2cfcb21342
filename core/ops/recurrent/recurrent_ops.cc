#include <algorithm>
#include <array>

#include "base/cpu/cpu.h"
#include "kernels/index_range.h"
#include "kernels/operations.h"
#include "ops/common/conversions.h"
#include "ops/common/family.h"
#include "ops/common/sliced_weights.h"
#include "ops/common/weights.h"
#include "ops/nn/images.h"
#include "ops/recurrent/cell.h"
#include "ops/recurrent/recurrent.h"

namespace ortolan {
namespace {

enum Input : uint8_t { kX, kW, kR, kB, kLengths, kFirstHidden, kFirstMemory, kPeepholes, kFirstMatrix };
// DynamicQuantizeLSTM has these before its weights are packed. Each is followed by its zero points.
constexpr size_t kScalesOfW = 8, kScalesOfR = 10;

// W or R of DynamicQuantizeLSTM, which is [directions, inputs, outputs]. Its scales and zero points are for each
// direction, or for each output too.
WeightMatrix QuantizedMatrix(const Context& context, const Tensor& codes, const Tensor& scales, const Tensor& zeros) {
  const int64_t directions = codes.dim(0), outputs = codes.dim(2);
  Require((codes.type() == DataType::kInt8 || codes.type() == DataType::kUint8) && codes.size() > 0,
          "W and R must hold 8-bit weights, got {}", codes);
  Require(scales && zeros, "needs the scales and zero points of W and R");
  Require(scales.type() == DataType::kFloat32 && zeros.type() == codes.type(),
          "{} needs float32 scales and zero points of its own type, got {} and {}", codes, scales, zeros);
  const auto by_output = [&](const Tensor& given, DataType type) {
    Require(given.shape() == Shape{directions} || given.shape() == Shape{directions, outputs},
            "the scales and zero points of {} must be [{}] or [{}, {}], got {}", codes, directions, directions, outputs,
            given);
    const Tensor rows = Reshaped(context, Converted(context, given, type), {directions, given.size() / directions});
    return Dense(context, rows.BroadcastTo({directions, outputs})).ViewAs({directions * outputs});
  };
  const int64_t inputs = codes.dim(1);
  const Tensor rows = Reshaped(context, codes, {directions * inputs, outputs});
  const auto transpose = [=](const Context& later, int64_t first, int64_t count) {
    const Tensor part(rows.type(), {directions * outputs, count}, later.memory());
    for (int64_t direction = 0; direction < directions; ++direction) {
      Copy(later, ReadSlices(rows, 0, direction * inputs + first, count).Permuted(Shape{1, 0}),
           part.Sliced(0, direction * outputs, outputs));
    }
    return part;
  };
  return {RearrangedInSlices(context, codes.type(), {directions * outputs, inputs}, 1, {"transpose", nullptr, {codes}},
                             transpose),
          by_output(scales, DataType::kFloat32), by_output(zeros, DataType::kInt32)};
}

// One run's tensors, with time before the batch whatever the layout.
struct Sequences {
  int64_t steps, batch, size;
  Tensor gates;           // [steps, batch, directions, gates * size]
  Tensor all_hidden;      // [steps, directions, batch, size], or no tensor.
  Tensor hidden, memory;  // [directions, batch, size]
  Tensor spare;           // The same.
  Tensor peepholes;
  const int32_t* lengths;  // Or null.
};

struct Recurrent {
  enum Direction : uint8_t { kForward, kReverse, kBidirectional };

  Direction direction;
  int64_t directions;
  Cell cell;
  std::optional<int64_t> hidden_size;
  bool batch_first;
  bool quantized;
  // Takes the place of the inputs W, R and B, once they are packed. Its matrices are the inputs from kFirstMatrix on.
  std::shared_ptr<const RecurrentWeights> packed;

  Recurrent(const Attributes& attributes, Cell::Kind kind, bool quantized = false)
      : direction(attributes.Choice<Direction>("direction", "forward", {"forward", "reverse", "bidirectional"})),
        directions(direction == kBidirectional ? 2 : 1),
        cell(attributes, kind, directions),
        batch_first(attributes.Flag("layout")),
        quantized(quantized) {
    if (attributes.Has("hidden_size")) hidden_size = attributes.Int("hidden_size");
    Require(hidden_size.value_or(1) > 0, "hidden_size must be positive, got {}", hidden_size.value_or(1));
  }

  void CheckWeights(const Dims& w, const Dims& r, const Dims* b, const Dim& inputs, const Dim& size) const {
    const Dim width = size * cell.gates();
    const auto check = [](std::string_view role, const Dims& shape, const Dims& wanted) {
      Require(MayEqual(shape, wanted), "the shape of {} must be {}, got {}", role, wanted, shape);
    };
    check("W", w, quantized ? Dims{directions, inputs, width} : Dims{directions, width, inputs});
    check("R", r, quantized ? Dims{directions, size, width} : Dims{directions, width, size});
    if (b != nullptr) check("B", *b, {directions, 2 * width});
  }

  // `stored` gives the node's dense inputs, or no tensor for one that is left out.
  RecurrentWeights Pack(const Context& context, FunctionRef<Tensor(size_t input)> stored) const {
    const auto matrix = [&](size_t input, size_t scales) -> WeightMatrix {
      if (!IsBuilt(kQuantizedLstm) || !quantized) return stored(input);
      return QuantizedMatrix(context, stored(input), stored(scales), stored(scales + 1));
    };
    return cell.Pack(context, matrix(kW, kScalesOfW), matrix(kR, kScalesOfR), stored(kB));
  }

  void Infer(Shapes& io) const {
    const DataType type = CommonFloatType(io, kX, quantized ? kX : kB);
    Require(!quantized || type == DataType::kFloat32, "needs float32, got {}", type);
    for (size_t output = 0; output < io.OutputCount(); ++output) io.Out(output).type = type;
    const Dims& x = io.Shape(kX, 3);
    const Dim &steps = x[batch_first ? 1 : 0], &batch = x[batch_first ? 0 : 1];
    const Dim size = hidden_size ? *hidden_size : io.Shape(kR, 3)[quantized ? 1 : 2];
    const Dims state = batch_first ? Dims{batch, directions, size} : Dims{directions, batch, size};
    io.Out(0).shape = batch_first ? Dims{batch, steps, directions, size} : Dims{steps, directions, batch, size};
    io.Out(1).shape = state;
    io.Out(2).shape = state;
    if (packed) {
      Require(MayEqual(x[2], packed->input.inputs()), "the input {} must have {} features, as W has", x,
              packed->input.inputs());
    } else {
      CheckWeights(io.Shape(kW), io.Shape(kR), io.Has(kB) ? &io.Shape(kB) : nullptr, x[2], size);
    }
    RequireShape(io, kLengths, "sequence_lens", {batch});
    RequireShape(io, kFirstHidden, "initial_h", state);
    RequireShape(io, kFirstMemory, "initial_c", state);
    RequireShape(io, kPeepholes, "P", {directions, 3 * size});
    for (size_t input = kB; input < kFirstMatrix; ++input) {
      const DataType wanted = input == kLengths ? DataType::kInt32 : type;
      if (io.Has(input))
        Require(io.Type(input) == wanted, "input {} must be {}, got {}", input, wanted, io.Type(input));
    }
  }

  void Run(Call& call) const {
    if (packed == nullptr) {
      return RunWith(call,
                     Pack(call.context(), [&](size_t input) { return call.Has(input) ? call.In(input) : Tensor(); }));
    }
    RecurrentWeights weights = *packed;
    weights.ForEachMatrix([&, input = size_t{kFirstMatrix}](Tensor& matrix) mutable { matrix = call.In(input++); });
    RunWith(call, weights);
  }

  void RunWith(Call& call, const RecurrentWeights& weights) const {
    const Context& context = call.context();
    const Shape swap = batch_first ? Shape{1, 0, 2} : Shape{0, 1, 2};
    const Tensor x = Dense(context, call.In(kX).Permuted(swap));
    Sequences run = {x.dim(0), x.dim(1), weights.recurrent[0].inputs()};
    const auto state = [&](size_t input, size_t output) {
      const Tensor tensor = output < call.OutputCount() ? call.OutInOrder(output, swap).Permuted(swap)
                                                        : call.Temporary(x.type(), {directions, run.batch, run.size});
      call.Has(input) ? Copy(context, call.In(input).Permuted(swap), tensor) : Zero(context, tensor);
      return tensor;
    };
    run.hidden = state(kFirstHidden, 1);
    if (cell.kind() == Cell::kLstm) run.memory = state(kFirstMemory, 2);
    if (cell.kind() == Cell::kGru) run.spare = call.Temporary(x.type(), run.hidden.shape());
    if (call.Wants(0)) run.all_hidden = call.OutInOrder(0, batch_first ? Shape{1, 2, 0, 3} : Shape{0, 1, 2, 3});
    if (call.Has(kPeepholes)) run.peepholes = call.In(kPeepholes);
    if (call.Has(kLengths)) ReadLengths(context, call.In(kLengths), run);
    run.gates = call.Temporary(x.type(), {run.steps, run.batch, weights.input.outputs()});
    Dispatch<float, double>(x.type(), [&]<class T> {
      weights.input.Apply(context, x.data<T>(), run.steps * run.batch, {run.gates.data<T>(), run.gates.dim(2)});
      ForEachLane(context, run, [&](const Context& within, int64_t way, IndexRange rows) {
        Scan<T>(within, weights, run, way, rows);
      });
    });
  }

  // What lies beyond a sequence's end is zeros, and so is the last state of an empty one.
  static void ReadLengths(const Context& context, const Tensor& lengths, Sequences& run) {
    run.lengths = lengths.data<int32_t>();
    for (int64_t row = 0; row < run.batch; ++row) {
      const int32_t length = run.lengths[row];
      Require(length >= 0 && length <= run.steps, "sequence_lens holds {}, but the input has {} steps", length,
              run.steps);
      if (length == 0) Zero(context, run.hidden.Sliced(1, row, 1));
      if (length == 0 && run.memory) Zero(context, run.memory.Sliced(1, row, 1));
    }
  }

  // Directions and rows are independent, so dividing them among threads needs no synchronisation. But when the weights
  // do not fit one core's cache, it is faster to divide each product instead, unless there are many rows.
  // Rows that are quantised share one scale, and so stay together.
  void ForEachLane(const Context& context, const Sequences& run,
                   FunctionRef<void(const Context&, int64_t way, IndexRange rows)> body) const {
    constexpr int64_t kManyRows = 16;
    const int64_t weights = cell.gates() * run.size * run.size, per_way = CeilDivide(context.threads(), directions);
    const bool fits = weights * static_cast<int64_t>(SizeOf(run.gates.type())) <= CoreCaches().level2 * 3 / 4;
    const int64_t parts = quantized ? 1 : std::clamp<int64_t>(fits ? run.batch : run.batch / kManyRows, 1, per_way);
    const int64_t lanes = directions * parts;
    if (lanes == 1 || (!fits && 2 * lanes <= context.threads())) {
      for (int64_t way = 0; way < directions; ++way) body(context, way, {0, run.batch});
      return;
    }
    context.Note("sequences side by side", Operations(run.steps, run.batch, directions, weights));
    const double cycles =
        static_cast<double>(run.steps * run.batch / parts) * (200 + static_cast<double>(weights) / 16);
    context.ParallelFor(lanes, cycles, [&](Chunk chunk) {
      for (int64_t lane = chunk.begin; lane < chunk.end; ++lane) {
        body(context.Serial(), lane / parts, PartOf(run.batch, parts, lane % parts));
      }
    });
  }

  template <class T>
  void Scan(const Context& context, const RecurrentWeights& weights, Sequences& run, int64_t way,
            IndexRange rows) const {
    const int64_t size = run.size, width = cell.gates() * size;
    const auto at = [](Tensor& tensor, int64_t offset) { return tensor ? tensor.data<T>() + offset : nullptr; };
    for (int64_t count = 0; count < run.steps; ++count) {
      context.CheckStop();
      const int64_t time = direction == kReverse || way == 1 ? run.steps - 1 - count : count;
      const auto active = [&](int64_t row) { return run.lengths == nullptr || time < run.lengths[row]; };
      // Adjacent rows go together, as long as all or none of them have this step.
      for (int64_t first = rows.begin, end = first; first < rows.end; first = end) {
        while (end < rows.end && active(end) == active(first)) ++end;
        const int64_t place = (way * run.batch + first) * size;
        T *hidden = at(run.hidden, place), *kept = at(run.all_hidden, time * run.hidden.size() + place);
        if (!active(first)) {
          if (kept != nullptr) std::fill_n(kept, (end - first) * size, 0);
          continue;
        }
        cell.Advance<T>(context, weights,
                        {count, way, end - first,
                         at(run.gates, ((time * run.batch + first) * directions + way) * width), directions * width,
                         hidden, at(run.memory, place), at(run.spare, place), at(run.peepholes, way * 3 * size)});
        if (kept != nullptr) std::copy_n(hidden, (end - first) * size, kept);
      }
    }
  }
};

constexpr Operator kPacked = {
    "ortolan:PackedRecurrent",
    {.inputs = {1, Arity::kAny}, .outputs = {0, 3}, .widen = Widen::kFloats, .packed = ~0U << kFirstMatrix}};

}  // namespace

bool PackRecurrentWeights(Patch& patch, const Context& context) {
  const Recurrent* plain = patch.root().As<Recurrent>();
  if (plain == nullptr || plain->packed) return false;
  std::array<const Tensor*, kScalesOfR + 2> stored = {};
  for (const size_t input :
       {size_t{kW}, size_t{kR}, size_t{kB}, kScalesOfW, kScalesOfW + 1, kScalesOfR, kScalesOfR + 1}) {
    if (!patch.Optional(input)) continue;
    stored[input] = patch.Use(StoredWeights(patch.root().In(input))).constant();
    if (stored[input] == nullptr) return false;
  }
  const Tensor *w = stored[kW], *r = stored[kR], *b = stored[kB];
  const DataType type = patch.In(kX).type();
  if (!IsFloat(type) || w->rank() != 3 || r->rank() != 3 || w->size() == 0 || r->size() == 0) return false;

  Recurrent recurrent = *plain;
  const int64_t input_axis = plain->quantized ? 1 : 2;
  recurrent.hidden_size = plain->hidden_size.value_or(r->dim(input_axis));
  const Dims bias_shape = b != nullptr ? ToDims(b->shape()) : Dims();
  recurrent.CheckWeights(ToDims(w->shape()), ToDims(r->shape()), b != nullptr ? &bias_shape : nullptr,
                         w->dim(input_axis), *recurrent.hidden_size);
  RecurrentWeights weights = plain->Pack(context, [&](size_t input) {
    if (stored[input] == nullptr) return Tensor();
    Tensor dense = Dense(context, *stored[input]);
    if (plain->quantized) return dense;
    const DataType wide = IsNarrowFloat(type) ? DataType::kFloat32 : type;
    const Tensor rows = dense.ViewAs({dense.SizeOfAxes(0, dense.rank() - 1), dense.dim(-1)});
    const auto widen = [=](const Context& later, int64_t first, int64_t count) {
      return Converted(later, WithoutSubnormals(later, ReadSlices(rows, 0, first, count), rows), wide);
    };
    return RearrangedInSlices(context, wide, rows.shape(), 0, {"widen", &patch.root(), {rows}}, widen)
        .ViewAs(dense.shape());
  });
  Wires inputs = patch.Inputs();
  inputs.resize(kFirstMatrix);
  inputs[kW] = inputs[kR] = inputs[kB] = Wire();
  weights.ForEachMatrix([&](Tensor& matrix) { inputs.push_back(patch.Constant(std::exchange(matrix, {}))); });
  recurrent.packed = std::make_shared<RecurrentWeights>(std::move(weights));
  return patch.Replace(
      patch.Op(kPacked, Share(new OperationOf<Recurrent>(std::move(recurrent))), inputs, patch.OutputCount()));
}

Operators RecurrentOps() {
  static constexpr Operator kOperators[] = {
      Define<Recurrent, Cell::kRnn>("RNN", {.inputs = {3, 6}, .outputs = {0, 2}, .widen = Widen::kFloats}),
      Define<Recurrent, Cell::kGru>("GRU", {.inputs = {3, 6}, .outputs = {0, 2}, .widen = Widen::kFloats}),
      Define<Recurrent, Cell::kLstm>("LSTM", {.inputs = {3, 8}, .outputs = {0, 3}, .widen = Widen::kFloats}),
      Define<Recurrent, Cell::kLstm, true>(kQuantizedLstm, {.inputs = {3, 12}, .outputs = {0, 3}}),
  };
  return kOperators;
}

}  // namespace ortolan
