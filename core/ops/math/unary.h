#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "kernels/elementwise/activation.h"
#include "kernels/elementwise/element_kernels.h"
#include "ops/common/family.h"

namespace ortolan {

// A function of one number, as data.
struct UnaryFunction {
  struct Parameter {
    std::string_view attribute;  // Empty where it always has the usual value.
    float usual = 0;
  };

  std::string_view name;
  std::variant<Activation::Kind, Curve> for_floats;
  void (*for_doubles)(const double* x, double* y, int64_t count, double alpha, double beta);
  double cycles;  // For each float.
  Parameter alpha, beta;
  void (*for_integers)(Call& call, const class Unary& unary) = nullptr;
  void (*propagate)(Shapes& io) = nullptr;
};

// The operation of every such function.
class Unary {
 public:
  // `name` is that of a default-domain operator in unary_ops.cc.
  Unary(const Attributes& attributes, std::string_view name);

  std::optional<Activation> activation() const;
  double Cycles(DataType type) const { return function_.cycles * (type == DataType::kFloat64 ? 16 : 1); }
  void Apply(const float* x, float* y, int64_t count) const;
  void Apply(const double* x, double* y, int64_t count) const;

  void Infer(Shapes& io) const;
  void Propagate(Shapes& io) const;
  void Run(Call& call) const;

 private:
  const UnaryFunction& function_;
  float alpha_, beta_;
};

}  // namespace ortolan
