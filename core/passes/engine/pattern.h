#pragma once

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/patch.h"

namespace ortolan {

// A formula to look for in a graph. A part that is used twice must be the same value both times.
// Sums and products match in any order and grouping, and x / y also matches x * Reciprocal(y).
class Pattern {
 public:
  // Any value.
  Pattern();
  // A float constant of rank 0 that equals `value` but for rounding.
  Pattern(double value);
  // Any float constant of rank 0.
  static Pattern Scalar();
  static Pattern Constant();
  // A node of one output with exactly these inputs. Its attributes are for the rule to check.
  static Pattern Op(std::string_view name, std::vector<Pattern> inputs);

  friend Pattern operator+(const Pattern& a, const Pattern& b);
  friend Pattern operator*(const Pattern& a, const Pattern& b);
  friend Pattern operator/(const Pattern& a, const Pattern& b);
  friend Pattern operator-(const Pattern& a, const Pattern& b) { return Op("Sub", {a, b}); }

  struct Part;
  const Part& part() const { return *part_; }

 private:
  explicit Pattern(Part part);

  std::shared_ptr<const Part> part_;
};

// Matches a pattern against the root of a patch. On success the patch absorbs the nodes that the pattern covers.
class Match {
 public:
  explicit Match(Patch& patch) : patch_(patch) {}

  // Forgets any earlier try.
  bool Try(const Pattern& pattern);
  // The same, but absorbs nothing: the nodes stay for any other readers.
  bool Fits(const Pattern& pattern);

  // What a part of the pattern stands for. Of a sum or a product, ask only for the operands.
  Wire operator[](const Pattern& part) const;
  const Node& NodeOf(const Pattern& part) const { return *(*this)[part].edge()->producer(); }
  double ValueOf(const Pattern& scalar) const;

 private:
  struct Binding {
    const Pattern::Part* part;
    Edge* edge;
    bool inverted;  // A scalar that the graph divides by where the pattern multiplies, or the other way round.
  };
  class Search;

  const Binding* Find(const Pattern::Part& part) const;

  Patch& patch_;
  std::vector<Binding> bindings_;
  std::vector<Node*> covered_;
};

// The node that makes a value, if it is of that operator; else null.
Node* MadeBy(const Edge* edge, std::string_view op);

// The value of a float constant of rank 0.
std::optional<double> ScalarOf(const Edge* edge);

}  // namespace ortolan
