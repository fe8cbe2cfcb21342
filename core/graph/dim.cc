#include "graph/dim.h"

#include <algorithm>

#include "base/error.h"
#include "base/memory/memory_guard.h"
#include "graph/dim_algebra.h"

namespace ortolan {
namespace {

bool Before(const Dim& a, const Dim& b) { return Dim::Compare(a, b) < 0; }

// Exporters write the ends of the integers for "no bound", and a difference with those might overflow.
bool Moderate(const Dim& dim) { return dim.value() > -4 * kMaxElements && dim.value() < 4 * kMaxElements; }

bool ProvablyAtLeast(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return a.value() >= b.value();
  if (b.known() && b.value() <= 0 && a.NonNegative()) return true;
  if (a.known() && a.value() >= kMaxElements && b.IsSymbol() && b.NonNegative()) return true;
  if (Moderate(a) && Moderate(b) && (a - b).NonNegative()) return true;
  const Atom* smaller = Algebra::AsAtom(b);
  if (smaller != nullptr && smaller->kind == Atom::kMin && std::ranges::count(smaller->operands, a) > 0) return true;
  const Atom* larger = Algebra::AsAtom(a);
  return larger != nullptr && larger->kind == Atom::kMax && std::ranges::count(larger->operands, b) > 0;
}

bool ProvablyAbove(const Dim& a, const Dim& b) {
  if (a.known() && b.known()) return a.value() > b.value();
  return Moderate(a) && Moderate(b) && (a - b - 1).NonNegative();
}

// a / b, where b is one term that divides each of a's.
std::optional<Dim> Cancel(const Dim& a, const Dim& b) {
  if (a == b) return 1;
  if (a.value() != 0 || b.value() != 0 || Algebra::Terms(b).size() != 1) return std::nullopt;
  const Dim::Term& divisor = Algebra::Terms(b)[0];
  std::vector<Dim::Term> quotient;
  for (Dim::Term term : Algebra::Terms(a)) {
    if (divisor.coefficient < 0 || term.coefficient % divisor.coefficient != 0) return std::nullopt;
    term.coefficient /= divisor.coefficient;
    for (const auto& atom : divisor.factors) {
      const auto found =
          std::ranges::find_if(term.factors, [&](const auto& x) { return Algebra::Compare(*x, *atom) == 0; });
      if (found == term.factors.end()) return std::nullopt;
      term.factors.erase(found);
    }
    quotient.push_back(std::move(term));
  }
  return Algebra::Sum(0, std::move(quotient));
}

// An expression that is 0 exactly where `dim` is. For a single term, that is the term without its coefficient.
Dim WithoutCoefficient(const Dim& dim) {
  const std::span<const Dim::Term> terms = Algebra::Terms(dim);
  return dim.value() == 0 && terms.size() == 1 ? Algebra::Sum(0, {{1, terms[0].factors}}) : dim;
}

// Whether `dim` is 0 wherever `factor` is.
bool VanishesWith(const Dim& dim, const Dim& factor) {
  if (dim == factor || (!dim.known() && Cancel(dim, factor))) return true;
  const auto vanishes = [&](const auto& atom) {
    return Algebra::Of(atom) == factor || (atom->kind == Atom::kFloorDivide && VanishesWith(atom->operands[0], factor));
  };
  return dim.value() == 0 && std::ranges::all_of(Algebra::Terms(dim), [&](const Dim::Term& term) {
           return std::ranges::any_of(term.factors, vanishes);
         });
}

// What `dim` is where `symbol` is 0, or `dim` itself if that would divide by zero.
Dim WithZeroFor(const Dim& symbol, const Dim& dim) {
  Dims values;
  std::vector<int64_t> code;
  const auto number_of = [&](const Dim& each) {
    values.push_back(each == symbol ? 0 : each);
    return std::optional<int64_t>(std::ssize(values) - 1);
  };
  Encode(dim, number_of, code);
  if (std::ranges::count(values, 0) == 0) return dim;
  try {
    std::span<const int64_t> rest = code;
    return Decode(rest, values);
  } catch (const Error&) {
    return dim;
  }
}

int64_t FloorDivideIntegers(int64_t a, int64_t b) {
  if (b == -1) return (Dim(a) * -1).value();
  return a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

}  // namespace

Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

Dim FloorDivide(const Dim& a, const Dim& b) {
  Require(b != 0, "a size is divided by zero");
  if (a.known() && b.known()) return FloorDivideIntegers(a.value(), b.value());
  if (!b.known()) {
    if (std::optional<Dim> quotient = Cancel(a, b)) return *quotient;
  } else if (b.value() > 0) {
    std::vector<Dim::Term> terms(Algebra::Terms(a).begin(), Algebra::Terms(a).end());
    if (std::ranges::all_of(terms, [&](const Dim::Term& term) { return term.coefficient % b.value() == 0; })) {
      for (Dim::Term& term : terms) term.coefficient /= b.value();
      return Algebra::Sum(FloorDivideIntegers(a.value(), b.value()), std::move(terms));
    }
  }
  return Algebra::Function(Atom::kFloorDivide, a.NonNegative() && b.NonNegative(), {a, b});
}

Dim CeilDivide(const Dim& a, const Dim& b) {
  if (!a.known() && b.known() && b.value() > 0 && Moderate(b)) return FloorDivide(a + (b - 1), b);
  return FloorDivide(a * -1, b) * -1;
}

Dim Min(const Dim& a, const Dim& b) {
  if (ProvablyAtLeast(a, b)) return b;
  if (ProvablyAtLeast(b, a)) return a;
  return Algebra::Function(Atom::kMin, a.NonNegative() && b.NonNegative(),
                           {std::min(a, b, Before), std::max(a, b, Before)});
}

Dim Max(const Dim& a, const Dim& b) {
  if (ProvablyAtLeast(a, b)) return a;
  if (ProvablyAtLeast(b, a)) return b;
  return Algebra::Function(Atom::kMax, a.NonNegative() || b.NonNegative(),
                           {std::min(a, b, Before), std::max(a, b, Before)});
}

Dim NonZeroOr(const Dim& a, const Dim& b) {
  if (a == 0) return b;
  if (a.known() || ProvablyAbove(a, 0) || VanishesWith(b, WithoutCoefficient(a))) return a;
  const Atom* inner = Algebra::AsAtom(b);
  if (inner != nullptr && inner->kind == Atom::kNonZeroOr && inner->operands[0] == a) return b;
  // Without this, the sizes in a stack of layers that each reshape to `a` would grow with every layer.
  const Dim other = a.IsSymbol() && !b.IsSymbol() ? WithZeroFor(a, b) : b;
  if (other == 0) return a;
  return Algebra::Function(Atom::kNonZeroOr, a.NonNegative() && other.NonNegative(), {a, other});
}

Dim Broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.known()) return b;
  if (a.known()) return a;
  std::vector<Dim> operands;
  for (const Dim* dim : {&a, &b}) {
    if (const Atom* atom = Algebra::AsAtom(*dim); atom != nullptr && atom->kind == Atom::kBroadcast) {
      operands.insert(operands.end(), atom->operands.begin(), atom->operands.end());
    } else {
      operands.push_back(*dim);
    }
  }
  std::ranges::sort(operands, Before);
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  return Algebra::Function(Atom::kBroadcast, true, std::move(operands));
}

Dim Product(std::span<const Dim> dims) {
  Dim product = 1;
  for (const Dim& dim : dims) product = product * dim;
  return product;
}

bool MayEqual(const Dim& a, const Dim& b) { return !ProvablyAbove(a, b) && !ProvablyAbove(b, a); }
bool MayBeAtLeast(const Dim& a, const Dim& b) { return !ProvablyAbove(b, a); }
bool MayBroadcast(const Dim& a, const Dim& b) { return MayEqual(a, b) || MayEqual(a, 1) || MayEqual(b, 1); }

bool MayEqual(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return MayEqual(x, y); });
}

bool MayBroadcastTo(const Dims& from, const Dims& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](const Dim& x, const Dim& y) { return MayEqual(x, y) || MayEqual(x, 1); });
}

Dims Broadcast(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  Dim* dim = result.end() - shorter.size();
  for (const Dim& other : shorter) {
    Require(MayBroadcast(*dim, other), "cannot broadcast the shapes {} and {} together", a, b);
    *dim = Broadcast(*dim, other);
    ++dim;
  }
  return result;
}

Dims ToDims(std::span<const int64_t> integers) {
  ClaimMemory(integers.size() * sizeof(Dim));
  return {integers.begin(), integers.end()};
}

std::optional<Shape> ToShape(std::span<const Dim> dims) {
  Shape shape;
  for (const Dim& dim : dims) {
    if (!dim.known()) return std::nullopt;
    shape.push_back(dim.value());
  }
  return shape;
}

}  // namespace ortolan
