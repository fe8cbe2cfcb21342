#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "base/threads/context.h"
#include "tensor/tensor.h"

namespace ortolan {

inline constexpr std::string_view kQuantizedLstm = "com.microsoft:DynamicQuantizeLSTM";

// A matrix of [outputs, inputs].
struct WeightMatrix {
  // Takes dense values, whose last axis is the inputs and whose others are the outputs.
  WeightMatrix(const Tensor& values, Tensor scales = {}, Tensor zeros = {});

  WeightMatrix Outputs(int64_t first, int64_t count) const;

  Tensor values;         // Float32, float64, int8 or uint8.
  Tensor scales, zeros;  // For 8-bit values: a float32 and an int32 for each output.
};

// Where the rows of a product go.
template <class T>
struct ProjectedRows {
  T* data;
  int64_t stride;
  bool adds = false;
  // For a product that is repeated, which time this is. See kernels/recurrent/step_product.h.
  std::optional<int64_t> step;
};

// A matrix that multiplies rows many times, with a bias. Before an 8-bit one multiplies them, it quantises all the rows
// together, as DynamicQuantizeLinear does.
class Projection {
 public:
  // `bias` is [outputs] or no tensor.
  Projection(const Context& context, const WeightMatrix& weights, const Tensor& bias);

  int64_t inputs() const { return inputs_; }
  int64_t outputs() const { return outputs_; }
  bool quantized() const { return static_cast<bool>(scales_); }
  // The weights: transposed if they are float64, and otherwise packed.
  Tensor& matrix() { return matrix_; }

  // The rows of `x` are adjacent.
  void Apply(const Context& context, const float* x, int64_t rows, const ProjectedRows<float>& y) const;
  void Apply(const Context& context, const double* x, int64_t rows, const ProjectedRows<double>& y) const;

 private:
  void ApplyQuantized(const Context& context, const float* x, int64_t rows, const ProjectedRows<float>& y) const;

  int64_t inputs_, outputs_;
  Tensor matrix_;
  Tensor bias_, scales_;
};

}  // namespace ortolan
