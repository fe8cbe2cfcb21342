#include "ops/recurrent/cell.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/recurrent/gate_kernels.h"

namespace ortolan {
namespace {

std::span<const ScalarFunction> DefaultFunctions(Cell::Kind kind) {
  static constexpr ScalarFunction kOfLstm[] = {{ScalarOp::kSigmoid}, {ScalarOp::kTanh}, {ScalarOp::kTanh}};
  return kind == Cell::kRnn ? std::span(kOfLstm).last(1) : std::span(kOfLstm).first(kind == Cell::kGru ? 2 : 3);
}

template <class T>
void AddProducts(const T* __restrict a, const T* __restrict b, T* __restrict sums, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sums[i] += a[i] * b[i];
}

void ForEachRow(const Context& context, int64_t rows, int64_t size, FunctionRef<void(int64_t row)> body) {
  context.ParallelFor(rows, static_cast<double>(100 + 4 * size), [&](Chunk chunk) {
    for (int64_t row = chunk.begin; row < chunk.end; ++row) body(row);
  });
}

}  // namespace

Cell::Cell(const Attributes& attributes, Kind kind, int64_t directions)
    : kind_(kind),
      directions_(directions),
      functions_(ReadGateFunctions(attributes, DefaultFunctions(kind), directions)),
      linear_before_reset_(kind == kGru && attributes.Flag("linear_before_reset")),
      couples_forget_gate_(attributes.Flag("input_forget")) {
  if (attributes.Has("clip")) clip_ = attributes.Float("clip");
  Require(clip_.value_or(1) > 0, "clip must be positive, got {}", clip_.value_or(1));
  const std::span<const ScalarFunction> usual = DefaultFunctions(kind);
  usual_gates_ = !clip_ && !couples_forget_gate_;
  for (size_t i = 0; i < functions_.size(); ++i) usual_gates_ &= functions_[i].op == usual[i % usual.size()].op;
}

RecurrentWeights Cell::Pack(const Context& context, const WeightMatrix& w, const WeightMatrix& r,
                            const Tensor& b) const {
  const int64_t size = r.values.dim(1), width = gates() * size;
  Tensor bias;
  if (b) {
    bias = Tensor(b.type(), {directions_ * width}, context.memory());
    Dispatch<float, double>(b.type(), [&]<class T> {
      const int64_t early = linear_before_reset_ ? 2 * size : width;
      for (int64_t direction = 0; direction < directions_; ++direction) {
        const T* both = b.data<T>() + direction * 2 * width;
        T* sums = bias.data<T>() + direction * width;
        for (int64_t i = 0; i < width; ++i) sums[i] = both[i] + (i < early ? both[width + i] : 0);
      }
    });
  }
  RecurrentWeights weights = {{context, w, bias}, {}};
  for (int64_t direction = 0; direction < directions_; ++direction) {
    weights.recurrent.emplace_back(context, r.Outputs(direction * width, kind_ == kGru ? 2 * size : width), Tensor());
    if (kind_ != kGru) continue;
    const Tensor late = b && linear_before_reset_ ? b.Strided({size}, {1}, (6 * direction + 5) * size) : Tensor();
    weights.recurrent.emplace_back(context, r.Outputs(direction * width + 2 * size, size), late);
  }
  return weights;
}

template <class T>
void Cell::Activate(int64_t function, T* values, int64_t count) const {
  if (clip_) {
    const T bound = *clip_;
    for (int64_t i = 0; i < count; ++i) values[i] = std::min(std::max(values[i], -bound), bound);
  }
  ApplyGateFunction(functions_[function], values, values, count);
}

template <class T>
void Cell::Advance(const Context& context, const RecurrentWeights& weights, const CellStep<T>& step) const {
  if (kind_ == kGru) return AdvanceGru(context, weights, step);
  const Projection& recurrent = weights.recurrent[step.direction];
  const int64_t size = recurrent.inputs();
  recurrent.Apply(context, step.hidden, step.rows, {step.gates, step.gates_stride, true, step.number});
  ForEachRow(context, step.rows, size, [&](int64_t row) {
    if (kind_ == kLstm) return FinishLstm(step, row, size);
    std::copy_n(step.gates + row * step.gates_stride, size, step.hidden + row * size);
    Activate(step.direction, step.hidden + row * size, size);
  });
}

template <class T>
void Cell::FinishLstm(const CellStep<T>& step, int64_t row, int64_t size) const {
  const int64_t function = 3 * step.direction;
  T *input = step.gates + row * step.gates_stride, *output = input + size, *forget = output + size;
  T *candidate = forget + size, *memory = step.memory + row * size, *hidden = step.hidden + row * size;
  if constexpr (std::is_same_v<T, float>) {
    if (usual_gates_ && step.peepholes == nullptr)
      return Kernels<GateKernels>().finish_lstm(input, memory, hidden, size);
  }
  if (step.peepholes != nullptr) {
    AddProducts(step.peepholes, memory, input, size);
    AddProducts(step.peepholes + 2 * size, memory, forget, size);
    Activate(function, input, size);
    Activate(function, forget, size);
  } else {
    Activate(function, input, 3 * size);
  }
  if (couples_forget_gate_) std::transform(input, input + size, forget, [](T open) { return 1 - open; });
  Activate(function + 1, candidate, size);
  for (int64_t i = 0; i < size; ++i) memory[i] = forget[i] * memory[i] + input[i] * candidate[i];
  if (step.peepholes != nullptr) {
    AddProducts(step.peepholes + size, memory, output, size);
    Activate(function, output, size);
  }
  ApplyGateFunction(functions_[function + 2], memory, hidden, size);
  for (int64_t i = 0; i < size; ++i) hidden[i] *= output[i];
}

// The gates are update, reset and candidate.
template <class T>
void Cell::AdvanceGru(const Context& context, const RecurrentWeights& weights, const CellStep<T>& step) const {
  const Projection &to_gates = weights.recurrent[2 * step.direction],
                   &to_candidate = weights.recurrent[2 * step.direction + 1];
  const int64_t size = to_gates.inputs();
  to_gates.Apply(context, step.hidden, step.rows, {step.gates, step.gates_stride, true, step.number});
  if (linear_before_reset_) {
    to_candidate.Apply(context, step.hidden, step.rows, {step.spare, size, false, step.number});
  } else {
    ForEachRow(context, step.rows, size, [&](int64_t row) {
      T *reset = step.gates + row * step.gates_stride + size, *kept = step.spare + row * size;
      const T* hidden = step.hidden + row * size;
      Activate(2 * step.direction, reset, size);
      for (int64_t i = 0; i < size; ++i) kept[i] = reset[i] * hidden[i];
    });
    to_candidate.Apply(context, step.spare, step.rows, {step.gates + 2 * size, step.gates_stride, true, step.number});
  }
  ForEachRow(context, step.rows, size, [&](int64_t row) { FinishGru(step, row, size); });
}

template <class T>
void Cell::FinishGru(const CellStep<T>& step, int64_t row, int64_t size) const {
  const int64_t function = 2 * step.direction;
  T *update = step.gates + row * step.gates_stride, *candidate = update + 2 * size, *hidden = step.hidden + row * size;
  const T* late_term = linear_before_reset_ ? step.spare + row * size : nullptr;
  if constexpr (std::is_same_v<T, float>) {
    if (usual_gates_) return Kernels<GateKernels>().finish_gru(update, late_term, hidden, size);
  }
  Activate(function, update, late_term != nullptr ? 2 * size : size);
  if (late_term != nullptr) AddProducts(update + size, late_term, candidate, size);
  Activate(function + 1, candidate, size);
  for (int64_t i = 0; i < size; ++i) hidden[i] = (1 - update[i]) * candidate[i] + update[i] * hidden[i];
}

template void Cell::Advance(const Context&, const RecurrentWeights&, const CellStep<float>&) const;
template void Cell::Advance(const Context&, const RecurrentWeights&, const CellStep<double>&) const;

}  // namespace ortolan
