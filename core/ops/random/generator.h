#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>

#include "graph/attributes.h"

namespace ortolan {

// A counter-based generator: each number is a function of its index, so results do not depend on the threads.
class RandomStream {
 public:
  explicit RandomStream(uint64_t key) : key_(key) {}

  // SplitMix64, by Steele, Lea and Flood.
  uint64_t Bits(uint64_t place) const {
    uint64_t bits = key_ + (place + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  // From 0 up to, but not including, 1.
  double Uniform(uint64_t place) const {
    return static_cast<double>(static_cast<int64_t>(Bits(place) >> 11)) * 0x1p-53;
  }

 private:
  uint64_t key_;
};

// Makes random numbers repeatable in this process. A session that is loaded afterwards gives its nodes seeds of their
// own, and the nodes that still have none share one series, which starts again here.
void SetProcessSeed(int64_t seed);
std::optional<int64_t> ProcessSeed();

// Gives each run of a node a stream of its own. With the attribute "seed", every session gives the same series.
class Generator {
 public:
  explicit Generator(const Attributes& attributes);

  RandomStream Next() const;

 private:
  std::optional<uint64_t> seed_;
  std::shared_ptr<std::atomic<uint64_t>> runs_;
};

}  // namespace ortolan
