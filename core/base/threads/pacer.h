#pragma once

#include <cstdint>

#include "base/threads/context.h"

namespace ortolan {

// Checks for a stop at intervals during a long serial loop of short steps, such as a sort.
class Pacer {
 public:
  explicit Pacer(const Context& context) : context_(context) {}

  // `cycles` is the rough cost of a step.
  void Spend(int64_t cycles) {
    if ((left_ -= cycles) >= 0) [[likely]]
      return;
    left_ = kCyclesBetweenChecks;
    context_.CheckStop();
  }

  // Wraps a comparator, so that a sort which uses it can be stopped.
  template <class Order>
  auto Paced(Order before) {
    return [this, before](const auto& a, const auto& b) {
      Spend(kCyclesPerComparison);
      return before(a, b);
    };
  }

 private:
  static constexpr int64_t kCyclesBetweenChecks = 4'000'000, kCyclesPerComparison = 50;

  const Context& context_;
  int64_t left_ = kCyclesBetweenChecks;
};

}  // namespace ortolan
