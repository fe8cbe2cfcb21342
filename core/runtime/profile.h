#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tensor/value.h"

namespace ortolan {

class ArenaWatcher;

// What one run spent on each step. The steps of a subgraph come before the step that ran it, and lie within its time.
struct Profile {
  struct Event {
    std::string node;  // In words, as errors name it.
    std::string op;
    std::string provider;
    std::vector<std::string> inputs, outputs;  // As in float32[2, 3].
    int64_t start_ns = 0;                      // On std::chrono::steady_clock.
    int64_t duration_ns = 0;
    uintptr_t step = 0;  // The same in each run of a session, and on each trip of a Loop.
    int depth = 0;       // How many steps it lies within.
    std::string_view kernel;
    double operations = 0;
    double bytes = 0;  // The least that it can have read and written.
  };

  // A part of the arena, and when it was in use.
  struct Block {
    size_t offset, bytes;
    int64_t start_ns, end_ns = 0;
    std::string value;  // Empty for a kernel's scratch memory.
  };

  // A copy of what a step of the main graph gave.
  struct Result {
    size_t event;
    std::string name;
    Value value;
  };

  // The events at which a value's NaN and its infinity first appeared. With a NaN, the infinity is one that its event
  // read. The lesser of two origins is the one to report: NaN before infinity, and then the earlier.
  struct Origin {
    static constexpr size_t kNone = SIZE_MAX;
    size_t nan = kNone, infinity = kNone;

    auto operator<=>(const Origin&) const = default;
  };

  // A long Loop must not fill memory: later events and blocks are dropped.
  static constexpr size_t kMaxEvents = 1'000'000;

  // These two take time, so they are recorded only if asked for.
  bool wants_blocks = false, wants_results = false;

  std::vector<Event> events;
  std::vector<Block> blocks;
  std::vector<Result> results;
  // Recorded with the results: the main graph's live values that are not finite, by slot. After a run, only its outputs
  // are live, so a mask's infinity or a NaN that a guard has replaced is not among them.
  std::map<int32_t, Origin> origins;

  // Of the run in progress.
  int depth = 0;
  Origin origin_in_subgraph;
  std::shared_ptr<ArenaWatcher> watcher;
};

}  // namespace ortolan
