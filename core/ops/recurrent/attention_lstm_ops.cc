// AttnLSTM is TensorFlow's AttentionWrapper around an LSTM, with Bahdanau's attention. After each step:
//
//   weights   = softmax(sum(V * tanh(M MW + hidden QW)))    over the steps of the memory M
//   context   = weights M
//   attention = [hidden, context] AW, or without AW the context
//
// The next step's input is [x, attention].

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/common/family.h"
#include "ops/nn/images.h"
#include "ops/recurrent/cell.h"

namespace ortolan {
namespace {

class AttentionLstm {
 public:
  explicit AttentionLstm(const Attributes& attributes)
      : direction_(attributes.Choice<Direction>("direction", "forward", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == kBothWays ? 2 : 1),
        cell_(attributes, Cell::kLstm, directions_),
        size_(attributes.Int("hidden_size")) {
    Require(size_ > 0, "hidden_size must be positive, got {}", size_);
  }

  void Infer(Shapes& io) const {
    const DataType type = CommonFloatType(io, kX, kB);
    for (size_t output = 0; output < io.OutputCount(); ++output) io.Out(output).type = type;
    const Dims& x = io.Shape(kX, 3);
    const Dims state = {directions_, x[1], size_};
    io.Out(0).shape = Dims{x[0], directions_, x[1], size_};
    io.Out(1).shape = io.Out(2).shape = state;
    for (size_t input = kLengths; input < io.InputCount(); ++input) {
      const DataType wanted = input == kLengths || input == kMemoryLengths ? DataType::kInt32 : type;
      if (io.Has(input))
        Require(io.Type(input) == wanted, "input {} must be {}, got {}", input, wanted, io.Type(input));
    }
    const Dims& memory = io.Shape(kMemory, 3);
    const Dim keys = io.Shape(kV, 2)[1], attention = io.Has(kAw) ? io.Shape(kAw, 3)[2] : memory[2],
              gates = Dim(size_) * 4;
    for (const Dim& size : {x[2], memory[1], memory[2], keys, attention}) {
      Require(MayBeAtLeast(size, 1), "X, M, V and AW cannot be empty");
    }
    Require(io.Has(kQw) && io.Has(kMw), "needs QW and MW");
    RequireShape(io, kW, "W", {directions_, gates, x[2] + attention});
    RequireShape(io, kR, "R", {directions_, gates, size_});
    RequireShape(io, kB, "B", {directions_, 2 * gates});
    RequireShape(io, kLengths, "sequence_lens", {x[1]});
    RequireShape(io, kFirstHidden, "initial_h", state);
    RequireShape(io, kFirstCell, "initial_c", state);
    RequireShape(io, kPeepholes, "P", {directions_, Dim(size_) * 3});
    RequireShape(io, kQw, "QW", {directions_, size_, keys});
    RequireShape(io, kMw, "MW", {directions_, memory[2], keys});
    RequireShape(io, kV, "V", {directions_, keys});
    RequireShape(io, kMemory, "M", {x[1], memory[1], memory[2]});
    RequireShape(io, kMemoryLengths, "memory_seq_lens", {x[1]});
    RequireShape(io, kAw, "AW", {directions_, memory[2] + size_, attention});
  }

  void Run(Call& call) const {
    Dispatch<float, double>(call.In(kX).type(), [&]<class T> { RunAs<T>(call); });
  }

 private:
  enum Direction : uint8_t { kForwards, kBackwards, kBothWays };
  enum Input : uint8_t {
    kX,
    kW,
    kR,
    kB,
    kLengths,
    kFirstHidden,
    kFirstCell,
    kPeepholes,
    kQw,
    kMw,
    kV,
    kMemory,
    kMemoryLengths,
    kAw,
  };

  // The attention of one direction.
  template <class T>
  class Attender {
   public:
    Attender(const Call& call, int64_t way)
        : context_(call.context()),
          memory_(call.In(kMemory)),
          to_query_(ProjectionOf(call, kQw, way)),
          keys_(call.Temporary(memory_.type(), {memory_.dim(0), memory_.dim(1), to_query_.outputs()})),
          v_(call.In(kV).data<T>() + way * to_query_.outputs()) {
      ProjectionOf(call, kMw, way)
          .Apply(context_, memory_.data<T>(), memory_.SizeOfAxes(0, 2), {keys_.data<T>(), keys_.dim(2)});
      if (call.Has(kAw)) to_attention_.emplace(ProjectionOf(call, kAw, way));
    }

    // Attends to the first `steps` of one row's memory.
    void Attend(int64_t row, int64_t steps, const T* hidden, T* attention) const {
      const int64_t size = to_query_.inputs(), width = keys_.dim(2), depth = memory_.dim(2);
      std::vector<T> query(width), weights(steps), joined(hidden, hidden + size);
      to_query_.Apply(context_, hidden, 1, {query.data(), width});
      for (int64_t step = 0; step < steps; ++step) {
        const T* key = keys_.data<T>() + (row * keys_.dim(1) + step) * width;
        for (int64_t i = 0; i < width; ++i) weights[step] += v_[i] * std::tanh(key[i] + query[i]);
      }
      const T largest = std::ranges::max(weights);
      for (T& weight : weights) weight = std::exp(weight - largest);
      const T total = std::accumulate(weights.begin(), weights.end(), T{0});
      joined.resize(size + depth);
      for (int64_t step = 0; step < steps; ++step) {
        const T* values = memory_.data<T>() + (row * memory_.dim(1) + step) * depth;
        for (int64_t i = 0; i < depth; ++i) joined[size + i] += weights[step] / total * values[i];
      }
      if (to_attention_) return to_attention_->Apply(context_, joined.data(), 1, {attention, to_attention_->outputs()});
      std::copy_n(&joined[size], depth, attention);
    }

   private:
    // These inputs are [directions, inputs, outputs].
    static Projection ProjectionOf(const Call& call, Input input, int64_t way) {
      const Tensor matrix = MatrixOf(call.context(), call.In(input).Permuted(Shape{0, 2, 1}), way);
      return {call.context(), matrix, Tensor()};
    }

    const Context& context_;
    const Tensor& memory_;
    Projection to_query_;
    std::optional<Projection> to_attention_;
    Tensor keys_;
    const T* v_;
  };

  static Tensor MatrixOf(const Context& context, const Tensor& stack, int64_t way) {
    return Dense(context, stack.Sliced(0, way, 1)).ViewAs({stack.dim(1), stack.dim(2)});
  }

  static int64_t LengthOf(const Call& call, Input input, int64_t row, int64_t most) {
    const int64_t length = call.Has(input) ? call.In(input).data<int32_t>()[row] : most;
    Require(length >= 1 && length <= most, "the lengths in input {} must be from 1 to {}, got {}", int{input}, most,
            length);
    return length;
  }

  template <class T>
  void RunAs(Call& call) const {
    const Context& context = call.context();
    const Tensor &x = call.In(kX), &w = call.In(kW);
    const int64_t steps = x.dim(0), batch = x.dim(1), features = x.dim(2), width = 4 * size_;
    const auto start = [&](size_t output, const Shape& shape, const Tensor& initial) {
      Tensor tensor = call.Wants(output) ? call.Out(output) : call.Temporary(x.type(), shape);
      initial ? Copy(context, initial, tensor) : Zero(context, tensor);
      return tensor;
    };
    const auto given = [&](Input input) { return call.Has(input) ? call.In(input) : Tensor(); };
    Tensor y = start(0, {steps, directions_, batch, size_}, {});
    Tensor hidden = start(1, {directions_, batch, size_}, given(kFirstHidden));
    Tensor cells = start(2, {directions_, batch, size_}, given(kFirstCell));

    const RecurrentWeights weights =
        cell_.Pack(context, Dense(context, w.Sliced(2, 0, features)), call.In(kR), given(kB));
    Tensor gates = call.Temporary(x.type(), {steps, batch, directions_ * width});
    weights.input.Apply(context, x.data<T>(), steps * batch, {gates.data<T>(), gates.dim(2)});
    for (int64_t way = 0; way < directions_; ++way) {
      const Attender<T> attender(call, way);
      const Projection from_attention(context, MatrixOf(context, w.Sliced(2, features, w.dim(2) - features), way), {});
      const T* peepholes = call.Has(kPeepholes) ? call.In(kPeepholes).data<T>() + way * 3 * size_ : nullptr;
      for (int64_t row = 0; row < batch; ++row) {
        const int64_t length = LengthOf(call, kLengths, row, steps), place = (way * batch + row) * size_;
        const int64_t remembered = LengthOf(call, kMemoryLengths, row, call.In(kMemory).dim(1));
        T* state = hidden.data<T>() + place;
        std::vector<T> attention(from_attention.inputs());
        for (int64_t count = 0; count < length; ++count) {
          context.CheckStop();
          const int64_t time = direction_ == kBackwards || way == 1 ? length - 1 - count : count;
          T* sums = gates.data<T>() + ((time * batch + row) * directions_ + way) * width;
          from_attention.Apply(context, attention.data(), 1, {sums, width, true});
          cell_.Advance<T>(context, weights,
                           {count, way, 1, sums, width, state, cells.data<T>() + place, nullptr, peepholes});
          std::copy_n(state, size_, y.data<T>() + time * hidden.size() + place);
          attender.Attend(row, remembered, state, attention.data());
        }
      }
    }
  }

  Direction direction_;
  int64_t directions_;
  Cell cell_;
  int64_t size_;
};

}  // namespace

Operators AttentionLstmOps() {
  static constexpr Operator kOperators[] = {
      Define<AttentionLstm>("com.microsoft:AttnLSTM", {.inputs = {3, 14}, .outputs = {0, 3}, .widen = Widen::kFloats})};
  return kOperators;
}

}  // namespace ortolan
