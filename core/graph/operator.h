#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "graph/attributes.h"
#include "graph/built.h"

namespace ortolan {

class Call;
class Patch;
class Shapes;
struct Node;
struct ScalarStep;

// An operator with its attributes read. It never changes, so any number of threads may run it at once.
class Operation {
 public:
  virtual ~Operation() = default;

  virtual void Infer(Shapes& io) const = 0;
  virtual void Propagate(Shapes& /*io*/) const {}
  virtual void AsScalar(const Node& /*node*/, std::optional<ScalarStep>& /*step*/) const {}
  virtual void Run(Call& call) const = 0;
};

// How many inputs or outputs a node may have. The first `least` inputs cannot be left out.
struct Arity {
  static constexpr uint32_t kAny = UINT32_MAX;

  constexpr Arity(uint32_t exactly) : least(exactly), most(exactly) {}
  constexpr Arity(uint32_t least, uint32_t most) : least(least), most(most) {}

  uint32_t least, most;
};

// Which types the executor converts before Run, and back after it, so that an operator is written for few.
enum class Widen : uint8_t {
  kNothing,
  kFloats,   // Those under 32 bits become float32.
  kNumbers,  // So do they, and integers under 32 bits become int32, and uint32 becomes int64.
};

// What an operator does with float16 and bfloat16 values, which are float32 between nodes. See
// passes/canonical/half_precision.h.
enum class Halves : uint8_t {
  kComputes,  // It takes and gives float32 in their place.
  kMoves,     // It only moves or picks elements, so what is narrow can stay so. Implied by `view`.
  kReduces,   // As kComputes, but with the attribute "ortolan_widens" it gives float32 for an input that stays narrow.
  kAsDeclared,  // Its result depends on the type, so its inputs are rounded. Implied by `dynamic`.
};

struct Traits {
  static constexpr uint32_t kAllInputs = UINT32_MAX;

  Arity inputs = 1;
  Arity outputs = 1;
  // The inputs that may arrive with any strides, as bits. The last bit stands for all later inputs too.
  uint32_t strided = 0;
  Widen widen = Widen::kNothing;
  // Its outputs are usually views of its first input.
  bool view = false;
  // It takes or gives values that may not be tensors, or runs a graph. Its shape rule then runs at load only, and Run
  // checks its own inputs and hands over each output with Set.
  bool dynamic = false;
  // Equal inputs may give other outputs, so it is never folded or merged with an equal node.
  bool impure = false;
  Halves halves = Halves::kComputes;
  // The inputs that may be in 16 bits while the others are float32, as bits: caches and tables, too large to widen.
  uint32_t narrow = 0;
  // The inputs that are packed weights, as bits like those of `strided`. Profiles count their bytes but do not list
  // them.
  uint32_t packed = 0;
};

// The one record of an operator. See Define.
struct Operator {
  std::string_view name;  // "Conv" in the default domain, else as in "ai.onnx.ml:Scaler".
  Traits traits;
  bool (*lower)(Patch& patch) = nullptr;
  std::shared_ptr<const Operation> (*make)(const Operator& self, const Attributes& attributes) = nullptr;
  std::string_view makes;  // The other operators that `lower` may add by name. See Patch.
};

using Operators = std::span<const Operator>;

template <class Op>
class OperationOf final : public Operation {
 public:
  explicit OperationOf(Op op) : op_(std::move(op)) {}

  const Op& op() const { return op_; }

  void Infer(Shapes& io) const override { op_.Infer(io); }
  void Propagate([[maybe_unused]] Shapes& io) const override {
    if constexpr (requires { op_.Propagate(io); }) op_.Propagate(io);
  }
  void AsScalar([[maybe_unused]] const Node& node, [[maybe_unused]] std::optional<ScalarStep>& step) const override {
    if constexpr (requires { op_.AsScalar(node); }) step = op_.AsScalar(node);
  }
  void Run(Call& call) const override { op_.Run(call); }

 private:
  Op op_;
};

// Takes ownership. All operations then share one type of control block, which saves much code.
std::shared_ptr<const Operation> Share(const Operation* operation);

// Makes the record of a struct that has:
//   explicit Op(const Attributes&)      if it has attributes;
//   void Infer(Shapes&) const           its shape rule, which also checks types and sizes;
//   void Run(Call&) const               its portable code, skipped when every output is empty;
//   void Propagate(Shapes&) const       optional: at load, after Infer, the elements of a small integer output;
//   AsScalar(const Node&) const         optional: the ScalarStep that it applies to each element, or std::nullopt. With
//                                       it, the operator can be fused. See ops/math/scalar_step.h;
//   static bool Lower(Patch&)           optional: rewrites a node of an older opset, or one that is better written as
//                                       other operators, and says whether it did. It runs first, before arity checks.
//   static constexpr std::string_view kMakes
//                                       the other operators that Lower may add, as in "Cast Reshape".
// kArguments go to the constructor after the attributes, so one struct can serve several operators.
// For an operator that a minimal build leaves out, the record is empty, so that none of its code is linked.
template <class Op, auto... kArguments>
constexpr Operator Define(std::string_view name, Traits traits = {}) {
  if (!IsBuilt(name)) return {};
  Operator record{name, traits};
  if constexpr (requires { Op::kMakes; }) record.makes = Op::kMakes;
  if constexpr (requires { &Op::Lower; }) record.lower = &Op::Lower;
  record.make = [](const Operator&, [[maybe_unused]] const Attributes& attributes) {
    if constexpr (std::is_aggregate_v<Op>) {
      return Share(new OperationOf<Op>(Op{kArguments...}));
    } else {
      return Share(new OperationOf<Op>(Op(attributes, kArguments...)));
    }
  };
  return record;
}

// The record of an operator that is always written as others.
constexpr Operator Decompose(std::string_view name, bool (*lower)(Patch& patch), std::string_view makes = {}) {
  return IsBuilt(name) ? Operator{.name = name, .lower = lower, .makes = makes} : Operator{};
}

}  // namespace ortolan
