#include "kernels/gemm/int8_outliers.h"

#include <bit>
#include <cstdlib>
#include <cstring>

namespace ortolan {
namespace {

constexpr int16_t kMostWeight = 128;  // 255 times this is the last multiple that an int16 holds.

// The words of four columns. Each element holds two weights.
using Pairs = int16_t __attribute__((vector_size(16)));
constexpr int kPairsColumns = sizeof(Pairs) / 4;

// How much more weight each sum can take.
class Room {
 public:
  // Lessens the weights at `words` to what fits, and gives the rest.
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

// Calls body(index, weight) for each that is not 0.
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

}  // namespace

RemainderList::RemainderList(uint32_t* words, int lanes, int vectors, int64_t runs, int64_t run_words)
    : vector_bytes_(lanes * sizeof *words) {
  const int64_t width = int64_t{vectors} * lanes;
  for (int vector = 0; vector < vectors; ++vector) {
    uint32_t* step = words + int64_t{vector} * lanes;
    for (int64_t run = 0; run < runs; ++run) {
      for (int64_t input = 0; input < 4 * run_words; input += 8, step += 2 * width) {
        for (int column = 0; column < lanes; column += kPairsColumns) {
          Room room;
          for (const int word : {0, 1}) {
            ForEachWeight(room.Take(step + word * width + column), [&](int index, int8_t weight) {
              Add(vector, run, input + 4 * word + index % 4, column + index / 4, weight);
            });
          }
        }
      }
    }
    starts_[vector + 1] = list_.size();
  }
  list_.shrink_to_fit();
  contents_.shrink_to_fit();
}

void RemainderList::Add(int vector, int64_t run, int64_t input, int column, int8_t weight) {
  const Int8Remainder empty = {static_cast<uint32_t>(run), static_cast<uint32_t>(input / Int8Remainder::kInputs)};
  size_t index = list_.size();
  while (index > starts_[vector] && list_[index - 1].run == empty.run && list_[index - 1].block == empty.block) --index;
  for (;; ++index) {
    if (index == list_.size()) {
      list_.push_back(empty);
      contents_.resize(contents_.size() + 2 * vector_bytes_);
    }
    int8_t *inputs = &contents_[2 * index * vector_bytes_], *weights = inputs + vector_bytes_;
    for (int at = 4 * column; at < 4 * column + 4; ++at) {
      if (weights[at] != 0 || std::abs(weights[at ^ 1] + weight) > kMostWeight) continue;
      weights[at] = weight;
      inputs[at] = static_cast<int8_t>(input % Int8Remainder::kInputs);
      return;
    }
  }
}

}  // namespace ortolan
