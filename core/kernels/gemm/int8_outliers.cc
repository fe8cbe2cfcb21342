#include "kernels/gemm/int8_outliers.h"

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace ortolan {
namespace {

constexpr int16_t kMostWeight = INT16_MAX / UINT8_MAX;

// The words of four columns. Each element holds two weights, which go to the same int16 sum.
using Pairs = int16_t __attribute__((vector_size(16)));
constexpr int kPairsColumns = sizeof(Pairs) / 4;

// How much more positive and negative weight each sum of a step can take.
class Headroom {
 public:
  // Reduces the weights at `words` to what fits, and returns the excess.
  Pairs Take(uint32_t* words) {
    Pairs pairs;
    std::memcpy(&pairs, words, sizeof pairs);
    const Pairs low = pairs << 8 >> 8, high = pairs >> 8;
    const Pairs of_low = Fit(low), of_high = Fit(high);
    pairs = Joined(of_low, of_high);
    std::memcpy(words, &pairs, sizeof pairs);
    return Joined(low - of_low, high - of_high);
  }

 private:
  static Pairs Joined(Pairs low, Pairs high) { return (low & 0xFF) | high << 8; }

  Pairs Fit(Pairs weights) {
    weights = weights < below_ ? below_ : weights;
    weights = weights > above_ ? above_ : weights;
    above_ -= weights > 0 ? weights : 0;
    below_ -= weights < 0 ? weights : 0;
    return weights;
  }

  Pairs above_ = Pairs{} + kMostWeight, below_ = Pairs{} - kMostWeight;
};

// Calls body(index, weight) for each weight that is not 0.
template <class Body>
void ForEachWeight(Pairs pairs, Body body) {
  int first = 0;
  for (uint64_t bytes : std::bit_cast<std::array<uint64_t, 2>>(pairs)) {
    while (bytes != 0) {
      const int shift = std::countr_zero(bytes) & ~7;
      body(first + shift / 8, static_cast<int8_t>(bytes >> shift));
      bytes &= ~(uint64_t{0xFF} << shift);
    }
    first += 8;
  }
}

// Puts an outlier of the last vector into the first entry for its block that has a free place in its column, and in
// which it cannot overflow with its neighbour. Outliers must come in the order of their runs and blocks.
void Add(OutlierList& list, int lanes, int64_t run, int64_t input, int column, int8_t weight) {
  const Int8Outlier entry = {static_cast<uint32_t>(run), static_cast<uint32_t>(input / Int8Outlier::kInputs)};
  const int64_t vector_bytes = int64_t{4} * lanes;
  int64_t index = std::ssize(list.entries);
  while (index > list.starts.back() && list.entries[index - 1].run == entry.run &&
         list.entries[index - 1].block == entry.block) {
    --index;
  }
  for (;; ++index) {
    if (index == std::ssize(list.entries)) {
      list.entries.push_back(entry);
      list.values.resize(list.values.size() + 2 * vector_bytes);
    }
    int8_t *inputs = &list.values[2 * index * vector_bytes], *weights = inputs + vector_bytes;
    for (int at = 4 * column; at < 4 * column + 4; ++at) {
      if (weights[at] != 0 || std::abs(weights[at ^ 1] + weight) > kMostWeight) continue;
      weights[at] = weight;
      inputs[at] = static_cast<int8_t>(input % Int8Outlier::kInputs);
      return;
    }
  }
}

}  // namespace

OutlierList::OutlierList(uint32_t* panel, int lanes, int64_t vectors, int64_t runs, int64_t run_words) {
  const int64_t width = vectors * lanes;
  for (int64_t vector = 0; vector < vectors; ++vector) {
    starts.push_back(std::ssize(entries));
    uint32_t* step = panel + vector * lanes;
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t input = 0; input < 4 * run_words; input += 8, step += 2 * width) {
        for (int column = 0; column < lanes; column += kPairsColumns) {
          Headroom headroom;
          for (const int word : {0, 1}) {
            ForEachWeight(headroom.Take(step + word * width + column), [&](int index, int8_t weight) {
              Add(*this, lanes, run, input + 4 * word + index % 4, column + index / 4, weight);
            });
          }
        }
      }
    }
  }
}

}  // namespace ortolan
