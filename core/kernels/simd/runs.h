#pragma once

// Loops over a run of floats, whose length need not be a multiple of the vector's.

#include "kernels/simd/lanes.h"
#include "kernels/simd/vec.h"

namespace ortolan::ORTOLAN_ISA {

// A piece is one vector of a run: a whole one, or the partial one at the end. A loop's body is generic over the two.
struct WholePiece {
  int64_t at;

  Vec Read(const float* run) const { return Load(run + at); }
  void Write(float* run, Vec value) const { Store(run + at, value); }
  static Vec Pad(Vec value, float /*filler*/) { return value; }
};

struct LastPiece {
  int64_t at;
  int count;

  Vec Read(const float* run) const { return LoadFirst(run + at, count); }
  void Write(float* run, Vec value) const { StoreFirst(run + at, value, count); }
  // Replaces the lanes beyond the end of the run.
  Vec Pad(Vec value, float filler) const { return LaneNumbers() < count ? value : Splat(filler); }
};

template <class Body>
[[gnu::always_inline]] inline void ForEachPiece(int64_t count, Body body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(WholePiece{at});
  if (at < count) body(LastPiece{at, static_cast<int>(count - at)});
}

// Combines term(piece) over floats `begin` to `end`, lane by lane, in four chains that hide each other's latency.
template <class Term, class Operation>
[[gnu::always_inline]] inline Vec FoldPieces(int64_t begin, int64_t end, float identity, Term term,
                                             Operation operation) {
  Vec a = Splat(identity), b = a, c = a, d = a;
  int64_t at = begin;
  for (; at + 4 * kLanes <= end; at += 4 * kLanes) {
    a = operation(a, term(WholePiece{at}));
    b = operation(b, term(WholePiece{at + kLanes}));
    c = operation(c, term(WholePiece{at + 2 * kLanes}));
    d = operation(d, term(WholePiece{at + 3 * kLanes}));
  }
  a = operation(operation(a, b), operation(c, d));
  for (; at + kLanes <= end; at += kLanes) a = operation(a, term(WholePiece{at}));
  if (at == end) return a;
  const LastPiece last{at, static_cast<int>(end - at)};
  return operation(a, last.Pad(term(last), identity));
}

// Sums term(piece). Short blocks are added up in double precision, so the error does not grow with the length.
template <class Term>
[[gnu::always_inline]] inline double SumPieces(int64_t count, Term term) {
  constexpr int64_t kBlock = 128 * kLanes;
  double sum = 0;
  for (int64_t begin = 0; begin < count; begin += kBlock) {
    sum += SumOfLanes(FoldPieces(begin, Min(count, begin + kBlock), 0, term, [](Vec a, Vec b) { return a + b; }));
  }
  return sum;
}

}  // namespace ortolan::ORTOLAN_ISA
