// A Dim as text, and as a list of integers:
//   dim = constant, term count, term...
//   term = coefficient, atom count, atom...
//   atom = kSymbol, number | kind, operand count, dim...

#include <cstdlib>

#include "base/error.h"
#include "graph/dim_algebra.h"

namespace ortolan {
namespace {

class Decoder {
 public:
  Decoder(std::span<const int64_t>& code, std::span<const Dim> symbols) : code_(code), symbols_(symbols) {}

  Dim NextDim(int depth) {
    Require(depth < 64, "the code of a size is nested too deeply");
    Dim sum = Next();
    for (int64_t terms = Next(); terms > 0; --terms) {
      Dim product = Next();
      for (int64_t atoms = Next(); atoms > 0; --atoms) product = product * NextAtom(depth);
      sum = sum + product;
    }
    return sum;
  }

 private:
  int64_t Next() {
    Require(!code_.empty(), "the code of a size ends too soon");
    const int64_t first = code_.front();
    code_ = code_.subspan(1);
    return first;
  }

  Dim NextAtom(int depth) {
    const int64_t kind = Next(), number = Next();
    if (kind == Atom::kSymbol) {
      Require(number >= 0 && number < std::ssize(symbols_), "the code of a size has no symbol {}", number);
      return symbols_[number];
    }
    Require(kind > 0 && kind <= Atom::kBroadcast, "the code of a size has no function {}", kind);
    constexpr Dim (*kFunctions[])(const Dim&, const Dim&) = {nullptr, FloorDivide, Min, Max, NonZeroOr, Broadcast};
    Dim result = NextDim(depth + 1);
    for (int64_t operand = 1; operand < number; ++operand) result = kFunctions[kind](result, NextDim(depth + 1));
    return result;
  }

  std::span<const int64_t>& code_;
  std::span<const Dim> symbols_;
};

void PrintAtom(std::string& out, const Atom& atom) {
  constexpr std::string_view kNames[] = {"s", "floor_divide", "min", "max", "non_zero_or", "broadcast"};
  out += kNames[atom.kind];
  if (atom.kind == Atom::kSymbol) {
    Print(out, std::abs(atom.id));
  } else {
    Print(out, atom.operands);
  }
}

}  // namespace

bool Encode(const Dim& dim, FunctionRef<std::optional<int64_t>(const Dim& symbol)> number_of,
            std::vector<int64_t>& code) {
  code.insert(code.end(), {dim.value(), std::ssize(Algebra::Terms(dim))});
  for (const Dim::Term& term : Algebra::Terms(dim)) {
    code.insert(code.end(), {term.coefficient, std::ssize(term.factors)});
    for (const auto& atom : term.factors) {
      const std::optional<int64_t> number =
          atom->kind == Atom::kSymbol ? number_of(Algebra::Of(atom)) : std::ssize(atom->operands);
      if (!number) return false;
      code.insert(code.end(), {atom->kind, *number});
      for (const Dim& operand : atom->operands) {
        if (!Encode(operand, number_of, code)) return false;
      }
    }
  }
  return true;
}

Dim Decode(std::span<const int64_t>& code, std::span<const Dim> symbols) { return Decoder(code, symbols).NextDim(0); }

void Print(std::string& out, const Dim& dim) {
  const char* plus = "";
  for (const Dim::Term& term : Algebra::Terms(dim)) {
    out += std::exchange(plus, "+");
    if (term.coefficient != 1) out += Format("{}*", term.coefficient);
    const char* times = "";
    for (const auto& atom : term.factors) {
      out += std::exchange(times, "*");
      PrintAtom(out, *atom);
    }
  }
  if (dim.known() || dim.value() != 0) out += Format("{}{}", dim.value() < 0 ? "" : plus, dim.value());
}

}  // namespace ortolan
