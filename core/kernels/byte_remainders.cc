#include "kernels/byte_remainders.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

namespace ortolan {
namespace {

constexpr int kHalves = 2 * ByteRemainder::kColumns;
constexpr int16_t kMostWeight = 128;  // 255 times this is the last multiple that an int16 holds.

// Of one vector. Each element holds two weights.
using Word = std::array<int16_t, kHalves>;

// How much more weight each int16 of a vector can take.
class Room {
 public:
  Room() {
    above_.fill(kMostWeight);
    below_.fill(-kMostWeight);
  }

  // Gives what fits, and leaves the rest in `word`.
  Word Take(Word& word) {
    Word taken;
    for (int half = 0; half < kHalves; ++half) {
      const int16_t low = static_cast<int16_t>(word[half] << 8) >> 8, high = word[half] >> 8;
      const int16_t of_low = Take(half, low), of_high = Take(half, high);
      taken[half] = Pair(of_low, of_high);
      word[half] = Pair(low - of_low, high - of_high);
    }
    return taken;
  }

 private:
  static int16_t Pair(int16_t low, int16_t high) { return (low & 0xFF) | high << 8; }

  int16_t Take(int half, int16_t weight) {
    weight = std::min(std::max(weight, below_[half]), above_[half]);
    above_[half] -= std::max<int16_t>(weight, 0);
    below_[half] -= std::min<int16_t>(weight, 0);
    return weight;
  }

  Word above_, below_;
};

bool IsZero(const Word& word) {
  return std::accumulate(word.begin(), word.end(), int16_t{0}, std::bit_or<int16_t>()) == 0;
}

bool Fits(Word word) {
  Room().Take(word);
  return IsZero(word);
}

}  // namespace

RemainderList::RemainderList(uint32_t* words, int vectors, int64_t runs, int64_t run_words) {
  for (int vector = 0; vector < vectors; ++vector) {
    const auto place = [&](int64_t index) { return words + (index * vectors + vector) * ByteRemainder::kColumns; };
    for (int64_t step = 0; step < runs * run_words; step += 2) {
      Word rests[2];
      for (const int i : {0, 1}) std::memcpy(&rests[i], place(step + i), sizeof(Word));
      // A word that leaves a remainder anyway goes last, so that the other need leave none.
      const int first = Fits(rests[0]) ? 0 : 1;
      Room room;
      for (const int i : {first, 1 - first}) {
        std::memcpy(place(step + i), room.Take(rests[i]).data(), sizeof(Word));
        while (!IsZero(rests[i])) {
          list_.push_back({static_cast<uint32_t>(step / run_words), static_cast<uint32_t>(step % run_words + i)});
          std::memcpy(list_.back().weights, Room().Take(rests[i]).data(), sizeof(Word));
        }
      }
    }
    ends_[vector] = list_.size();
  }
  list_.shrink_to_fit();
}

}  // namespace ortolan
