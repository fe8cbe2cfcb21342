#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ortolan {

// What one run spent on each step. The steps of a subgraph come before the step that ran it, and lie within its time.
struct Profile {
  struct Event {
    std::string node;  // In words, as errors name it.
    std::string op;
    std::string provider;
    std::vector<std::string> inputs, outputs;  // As in float32[2, 3].
    int64_t start_ns = 0;                      // On std::chrono::steady_clock.
    int64_t duration_ns = 0;
  };

  // A long Loop must not fill memory: later events are dropped.
  static constexpr size_t kMaxEvents = 1'000'000;

  std::vector<Event> events;
};

}  // namespace ortolan
