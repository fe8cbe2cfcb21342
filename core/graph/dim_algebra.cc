#include "graph/dim_algebra.h"

#include <algorithm>
#include <atomic>

#include "base/integer.h"

namespace ortolan {
namespace {

// Bounds the cost of every operation on a Dim, however long the chain of nodes that made it.
constexpr int64_t kMaxWeight = 48;

constinit std::atomic<int64_t> symbols_made = 0;

Dim NewSymbol(bool non_negative, bool stands_for_expression = false) {
  const int64_t id = ++symbols_made;
  return Algebra::Of(std::make_shared<Atom>(Atom{Atom::kSymbol, non_negative, stands_for_expression ? -id : id}));
}

int64_t Weight(const Dim& dim) {
  int64_t weight = 0;
  for (const Dim::Term& term : Algebra::Terms(dim)) {
    for (const auto& atom : term.factors) weight += atom->weight;
  }
  return weight;
}

template <class List, class Compare>
std::strong_ordering CompareLists(const List& a, const List& b, Compare compare) {
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(), compare);
}

std::strong_ordering CompareFactors(const Factors& a, const Factors& b) {
  return CompareLists(a, b, [](const auto& x, const auto& y) { return Algebra::Compare(*x, *y); });
}

}  // namespace

Dim Algebra::Sum(int64_t constant, std::vector<Dim::Term> terms) {
  std::ranges::sort(terms, [](const auto& a, const auto& b) { return CompareFactors(a.factors, b.factors) < 0; });
  std::vector<Dim::Term> gathered;
  for (Dim::Term& term : terms) {
    if (term.factors.empty()) {
      constant = CheckedAdd(constant, term.coefficient);
    } else if (!gathered.empty() && CompareFactors(gathered.back().factors, term.factors) == 0) {
      gathered.back().coefficient = CheckedAdd(gathered.back().coefficient, term.coefficient);
    } else {
      gathered.push_back(std::move(term));
    }
  }
  std::erase_if(gathered, [](const Dim::Term& term) { return term.coefficient == 0; });
  Dim sum = constant;
  if (!gathered.empty()) sum.terms_ = std::make_shared<std::vector<Dim::Term>>(std::move(gathered));
  return Weight(sum) > kMaxWeight ? NewSymbol(sum.NonNegative(), true) : sum;
}

Dim Algebra::Function(Atom::Kind kind, bool non_negative, std::vector<Dim> operands) {
  int64_t weight = 1;
  for (const Dim& operand : operands) weight += Weight(operand);
  return Of(std::make_shared<Atom>(Atom{kind, non_negative, 0, std::move(operands), weight}));
}

const Atom* Algebra::AsAtom(const Dim& dim) {
  const auto terms = Terms(dim);
  const bool alone =
      dim.constant_ == 0 && terms.size() == 1 && terms[0].coefficient == 1 && terms[0].factors.size() == 1;
  return alone ? terms[0].factors[0].get() : nullptr;
}

std::strong_ordering Algebra::Compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  return a.kind == Atom::kSymbol ? a.id <=> b.id : CompareLists(a.operands, b.operands, Dim::Compare);
}

Dim Dim::UnknownSize() { return NewSymbol(true); }
Dim Dim::UnknownInteger() { return NewSymbol(false); }

bool Dim::NonNegative() const {
  return constant_ >= 0 && std::ranges::all_of(Algebra::Terms(*this), [](const Term& term) {
           return term.coefficient > 0 && std::ranges::all_of(term.factors, &Atom::non_negative);
         });
}

bool Dim::IsSymbol() const {
  const Atom* atom = Algebra::AsAtom(*this);
  return atom != nullptr && atom->kind == Atom::kSymbol && atom->id > 0;
}

std::strong_ordering Dim::Compare(const Dim& a, const Dim& b) {
  if (a.constant_ != b.constant_) return a.constant_ <=> b.constant_;
  return CompareLists(Algebra::Terms(a), Algebra::Terms(b), [](const Term& x, const Term& y) {
    return x.coefficient != y.coefficient ? x.coefficient <=> y.coefficient : CompareFactors(x.factors, y.factors);
  });
}

Dim operator+(const Dim& a, const Dim& b) {
  Dim sum = CheckedAdd(a.constant_, b.constant_);
  if (a.known() || b.known()) {
    sum.terms_ = a.known() ? b.terms_ : a.terms_;
    return sum;
  }
  std::vector<Dim::Term> terms = *a.terms_;
  terms.insert(terms.end(), b.terms_->begin(), b.terms_->end());
  return Algebra::Sum(sum.constant_, std::move(terms));
}

Dim operator*(const Dim& a, const Dim& b) {
  const int64_t constant = CheckedMultiply(a.constant_, b.constant_);
  if (a.known() && b.known()) return constant;
  if (a == 1 || b == 1) return a == 1 ? b : a;
  std::vector<Dim::Term> terms;
  for (const Dim::Term& y : Algebra::Terms(b))
    terms.push_back({CheckedMultiply(a.constant_, y.coefficient), y.factors});
  for (const Dim::Term& x : Algebra::Terms(a)) {
    terms.push_back({CheckedMultiply(x.coefficient, b.constant_), x.factors});
    for (const Dim::Term& y : Algebra::Terms(b)) {
      Factors factors(x.factors.size() + y.factors.size());
      std::ranges::merge(x.factors, y.factors, factors.begin(),
                         [](const auto& p, const auto& q) { return Algebra::Compare(*p, *q) < 0; });
      terms.push_back({CheckedMultiply(x.coefficient, y.coefficient), std::move(factors)});
    }
  }
  return Algebra::Sum(constant, std::move(terms));
}

}  // namespace ortolan
