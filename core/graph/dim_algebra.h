#pragma once

// The inside of a Dim: a constant plus a sum of terms, each a coefficient times a product of atoms.

#include <cstdint>
#include <memory>
#include <vector>

#include "graph/dim.h"

namespace ortolan {

// A symbol, or a function that is not a polynomial.
struct Atom {
  enum Kind : uint8_t { kSymbol, kFloorDivide, kMin, kMax, kNonZeroOr, kBroadcast };

  Kind kind;
  bool non_negative;
  int64_t id = 0;             // Of a symbol. Negative where it took the place of a large expression.
  std::vector<Dim> operands;  // Two, or for kBroadcast a sorted set.
  int64_t weight = 1;         // The number of atoms in it, itself included.
};

using Factors = std::vector<std::shared_ptr<const Atom>>;

struct Dim::Term {
  int64_t coefficient;  // Not 0.
  Factors factors;      // Sorted, and not empty.
};

struct Algebra {
  static std::span<const Dim::Term> Terms(const Dim& dim) {
    return dim.known() ? std::span<const Dim::Term>() : *dim.terms_;
  }
  // Sorts the terms and gathers like ones. Takes a term without factors as a constant.
  static Dim Sum(int64_t constant, std::vector<Dim::Term> terms);
  static Dim Of(std::shared_ptr<const Atom> atom) { return Sum(0, {{1, {std::move(atom)}}}); }
  static Dim Function(Atom::Kind kind, bool non_negative, std::vector<Dim> operands);
  // Null unless the expression is one atom alone.
  static const Atom* AsAtom(const Dim& dim);
  static std::strong_ordering Compare(const Atom& a, const Atom& b);
};

}  // namespace ortolan
