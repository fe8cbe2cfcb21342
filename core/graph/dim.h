#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/small_vector.h"
#include "ortolan/function_ref.h"
#include "tensor/shape.h"

namespace ortolan {

// An integer, or an expression over symbols that stand for integers not known until a run. One shape rule therefore
// serves at load and at run. Expressions are kept in a normal form, so == means "provably equal".
// Arithmetic throws on overflow, and an expression that grows large becomes a new symbol.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}

  // Each call makes a symbol unlike any other. A size is not negative.
  static Dim UnknownSize();
  static Dim UnknownInteger();

  bool known() const { return terms_ == nullptr; }
  // Only where known().
  int64_t value() const { return constant_; }
  // Whether it is provably at least 0.
  bool NonNegative() const;
  // Whether it is a single symbol, as UnknownSize and UnknownInteger return.
  bool IsSymbol() const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || Compare(a, b) == 0);
  }
  // An arbitrary order, for sorting. It says nothing of which is larger.
  static std::strong_ordering Compare(const Dim& a, const Dim& b);

  struct Term;

 private:
  friend struct Algebra;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Dims = SmallVector<Dim>;

Dim operator-(const Dim& a, const Dim& b);
// These throw when `b` is 0.
Dim FloorDivide(const Dim& a, const Dim& b);
Dim CeilDivide(const Dim& a, const Dim& b);
Dim Min(const Dim& a, const Dim& b);
Dim Max(const Dim& a, const Dim& b);
// `a`, or `b` where `a` is 0.
Dim NonZeroOr(const Dim& a, const Dim& b);
// The size that two sizes broadcast to. MayBroadcast must hold for them.
Dim Broadcast(const Dim& a, const Dim& b);
Dim Product(std::span<const Dim> dims);

// These are false only where the opposite is proved, so they are exact for integers.
// Shape rules require these of their inputs.
bool MayEqual(const Dim& a, const Dim& b);
bool MayEqual(const Dims& a, const Dims& b);
bool MayBeAtLeast(const Dim& a, const Dim& b);
bool MayBroadcast(const Dim& a, const Dim& b);
bool MayBroadcastTo(const Dims& from, const Dims& to);

// NumPy's rule. Throws where the shapes cannot be broadcast together.
Dims Broadcast(const Dims& a, const Dims& b);

Dims ToDims(std::span<const int64_t> integers);
// Returns nullopt unless every size is known.
std::optional<Shape> ToShape(std::span<const Dim> dims);

// Appends `dim` to `code` in a form that an attribute can hold, with each symbol under the number that `number_of`
// gives it. Returns false if that gives none.
bool Encode(const Dim& dim, FunctionRef<std::optional<int64_t>(const Dim& symbol)> number_of,
            std::vector<int64_t>& code);
// Takes one such expression off the front of `code`.
Dim Decode(std::span<const int64_t>& code, std::span<const Dim> symbols);

void Print(std::string& out, const Dim& dim);

}  // namespace ortolan
