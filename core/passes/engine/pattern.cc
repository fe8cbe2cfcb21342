#include "passes/engine/pattern.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/format.h"
#include "ortolan/function_ref.h"
#include "tensor/convert.h"

namespace ortolan {

struct Pattern::Part {
  enum Kind : uint8_t { kAny, kConstant, kScalar, kNear, kOp, kSum, kProduct };

  struct Operand {
    Pattern pattern;
    bool inverted = false;
  };

  Kind kind;
  double value = 0;
  std::string_view op;
  std::vector<Operand> operands;
};

namespace {

using Part = Pattern::Part;
using Operands = std::vector<Part::Operand>;

Part Flattened(Part::Kind kind, const Pattern& a, const Pattern& b, bool invert_b) {
  Part result{kind};
  for (const auto& [pattern, inverted] : Operands{{a, false}, {b, invert_b}}) {
    const Operands operands = pattern.part().kind == kind ? pattern.part().operands : Operands{{pattern}};
    for (const Part::Operand& operand : operands)
      result.operands.push_back({operand.pattern, operand.inverted != inverted});
  }
  return result;
}

bool IsNear(double value, double wanted, DataType type) {
  const double tolerance = type == DataType::kFloat64 ? 1e-12 : type == DataType::kFloat32 ? 2e-6 : 4e-3;
  return std::abs(value - wanted) <= tolerance * std::abs(wanted);
}

}  // namespace

Pattern::Pattern(Part part) : part_(std::make_shared<Part>(std::move(part))) {}
Pattern::Pattern() : Pattern(Part{Part::kAny}) {}
Pattern::Pattern(double value) : Pattern(Part{Part::kNear, value}) {}
Pattern Pattern::Scalar() { return Pattern(Part{Part::kScalar}); }
Pattern Pattern::Constant() { return Pattern(Part{Part::kConstant}); }

Pattern Pattern::Op(std::string_view name, std::vector<Pattern> inputs) {
  Part part{Part::kOp, 0, name};
  for (Pattern& input : inputs) part.operands.push_back({std::move(input)});
  return Pattern(std::move(part));
}

Pattern operator+(const Pattern& a, const Pattern& b) { return Pattern(Flattened(Part::kSum, a, b, false)); }
Pattern operator*(const Pattern& a, const Pattern& b) { return Pattern(Flattened(Part::kProduct, a, b, false)); }
Pattern operator/(const Pattern& a, const Pattern& b) { return Pattern(Flattened(Part::kProduct, a, b, true)); }

// Backtracks: each step goes on with the rest of the pattern, and undoes its own choice if that fails.
class Match::Search {
 public:
  using Rest = FunctionRef<bool()>;

  explicit Search(Match& match) : match_(match) {}

  bool Fit(const Part& part, bool inverted, Edge* edge, Rest rest) {
    if (edge == nullptr) return false;
    if (inverted && part.kind != Part::kScalar && part.kind != Part::kNear) {
      Node* node = MadeBy(edge, "Reciprocal");
      return node != nullptr && Cover(*node, [&] { return Fit(part, false, node->In(0), rest); });
    }
    if (const Binding* bound = match_.Find(part)) return bound->edge == edge && bound->inverted == inverted && rest();
    match_.bindings_.push_back({&part, edge, inverted});
    if (FitNew(part, inverted, edge, rest)) return true;
    match_.bindings_.pop_back();
    return false;
  }

  // The last step of a search. If everything but one constant has matched, it fails and records that as the reason.
  bool Conclude() {
    return !miss_ ||
           match_.patch_.Decline(Format("a constant is {}, where the formula has {}", miss_->found, miss_->wanted));
  }

 private:
  struct Miss {
    double found, wanted;
  };

  bool FitDespite(Miss miss, Rest rest) {
    if (miss_) return false;
    miss_ = miss;
    rest();
    miss_.reset();
    return false;
  }

  bool FitNew(const Part& part, bool inverted, Edge* edge, Rest rest) {
    switch (part.kind) {
      case Part::kAny: return rest();
      case Part::kConstant: return edge->constant && rest();
      case Part::kScalar: return ScalarOf(edge) && rest();
      case Part::kNear: {
        const std::optional<double> value = ScalarOf(edge);
        if (!value) return false;
        if (IsNear(inverted ? 1 / *value : *value, part.value, edge->rounded_to.value_or(edge->info.type)))
          return rest();
        return FitDespite({*value, inverted ? 1 / part.value : part.value}, rest);
      }
      case Part::kOp: {
        Node* node = MadeBy(edge, part.op);
        return node != nullptr && node->InputCount() == part.operands.size() &&
               Cover(*node, [&] { return FitInputs(part.operands, *node, 0, rest); });
      }
      default: return FitGroup(part, (1U << part.operands.size()) - 1, false, edge, rest);
    }
  }

  bool FitInputs(const Operands& operands, const Node& node, size_t input, Rest rest) {
    if (input == operands.size()) return rest();
    return Fit(operands[input].pattern.part(), false, node.In(input),
               [&] { return FitInputs(operands, node, input + 1, rest); });
  }

  // Fits the operands of a sum or a product that `chosen` has as bits, trying each way to share them between two
  // inputs.
  bool FitGroup(const Part& group, uint32_t chosen, bool inverted, Edge* edge, Rest rest) {
    if (std::has_single_bit(chosen)) {
      const Part::Operand& operand = group.operands[std::countr_zero(chosen)];
      return Fit(operand.pattern.part(), operand.inverted != inverted, edge, rest);
    }
    Node* quotient = group.kind == Part::kProduct ? MadeBy(edge, "Div") : nullptr;
    Node* node = quotient != nullptr ? quotient : MadeBy(edge, group.kind == Part::kSum ? "Add" : "Mul");
    return node != nullptr && Cover(*node, [&] {
             for (uint32_t left = (chosen - 1) & chosen; left != 0; left = (left - 1) & chosen) {
               const auto fit_right = [&] {
                 return FitGroup(group, chosen & ~left, inverted != (quotient != nullptr), node->In(1), rest);
               };
               if (FitGroup(group, left, inverted, node->In(0), fit_right)) return true;
             }
             return false;
           });
  }

  bool Cover(Node& node, Rest rest) {
    match_.covered_.push_back(&node);
    if (rest()) return true;
    match_.covered_.pop_back();
    return false;
  }

  Match& match_;
  std::optional<Miss> miss_;
};

bool Match::Fits(const Pattern& pattern) {
  bindings_.clear();
  covered_.clear();
  Search search(*this);
  return search.Fit(pattern.part(), false, patch_.root().outputs.front(), [&] { return search.Conclude(); });
}

bool Match::Try(const Pattern& pattern) {
  if (!Fits(pattern)) return false;
  for (Node* node : covered_) patch_.Absorb(*node);
  return true;
}

const Match::Binding* Match::Find(const Pattern::Part& part) const {
  const auto found = std::ranges::find(bindings_, &part, &Binding::part);
  return found == bindings_.end() ? nullptr : &*found;
}

Wire Match::operator[](const Pattern& part) const {
  const Binding* binding = Find(part.part());
  return patch_.Use(binding != nullptr ? binding->edge : nullptr);
}

double Match::ValueOf(const Pattern& scalar) const {
  const Binding& binding = *Find(scalar.part());
  const double value = ToDouble(binding.edge->constant);
  return binding.inverted ? 1 / value : value;
}

Node* MadeBy(const Edge* edge, std::string_view op) {
  Node* node = edge != nullptr ? edge->producer() : nullptr;
  return node != nullptr && node->op == op && node->outputs.front() == edge ? node : nullptr;
}

std::optional<double> ScalarOf(const Edge* edge) {
  if (edge == nullptr || !edge->constant || edge->constant.rank() != 0 || !IsFloat(edge->constant.type()))
    return std::nullopt;
  return ToDouble(edge->constant);
}

}  // namespace ortolan
