#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "ops/recurrent/gate_function.h"
#include "ops/recurrent/projection.h"
#include "tensor/tensor.h"

namespace ortolan {

// The inputs W, R and B, ready for products.
struct RecurrentWeights {
  // Gives the gates of all directions at once, with every bias that can be added that early.
  Projection input;
  // One for each direction; or for a GRU two, of which the second gives the candidate state.
  std::vector<Projection> recurrent;

  template <class Body>
  void ForEachMatrix(Body body) {
    body(input.matrix());
    for (Projection& projection : recurrent) body(projection.matrix());
  }
};

// The rows of a batch that take one step together.
template <class T>
struct CellStep {
  int64_t number;  // How many steps came before.
  int64_t direction, rows;
  T* gates;  // They hold what comes of the input, and are overwritten.
  int64_t gates_stride;
  T *hidden, *memory;  // Dense, and updated. Only an LSTM has the second.
  T* spare;            // As large as `hidden`.
  const T* peepholes;  // Or null.
};

// The arithmetic of one step of RNN, GRU or LSTM.
class Cell {
 public:
  enum Kind : uint8_t { kRnn, kGru, kLstm };

  Cell(const Attributes& attributes, Kind kind, int64_t directions);

  Kind kind() const { return kind_; }
  int64_t gates() const { return kind_ == kRnn ? 1 : kind_ == kGru ? 3 : 4; }

  // The outputs of `w` and `r` go by direction and then by gate. `b` is dense, or no tensor.
  RecurrentWeights Pack(const Context& context, const WeightMatrix& w, const WeightMatrix& r, const Tensor& b) const;

  // For float and double.
  template <class T>
  void Advance(const Context& context, const RecurrentWeights& weights, const CellStep<T>& step) const;

 private:
  template <class T>
  void Activate(int64_t function, T* values, int64_t count) const;
  template <class T>
  void AdvanceGru(const Context& context, const RecurrentWeights& weights, const CellStep<T>& step) const;
  template <class T>
  void FinishLstm(const CellStep<T>& step, int64_t row, int64_t size) const;
  template <class T>
  void FinishGru(const CellStep<T>& step, int64_t row, int64_t size) const;

  Kind kind_;
  int64_t directions_;
  std::vector<ScalarFunction> functions_;
  std::optional<float> clip_;
  bool linear_before_reset_, couples_forget_gate_;
  bool usual_gates_;  // Whether GateKernels computes them.
};

}  // namespace ortolan
