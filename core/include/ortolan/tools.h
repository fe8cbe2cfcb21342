#pragma once

// For the tools that look inside a model or a run, such as `ortolan profile`. Unlike the rest of the API, this header
// may change from release to release.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ortolan/session.h"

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

  // A parallel loop, in a run that simulates more cores.
  struct Loop {
    int64_t items;
    double cycles_per_item;
    int threads;
    std::vector<int64_t> task_ns;  // In the order of the items.
    int64_t elapsed_ns = 0;        // Its part of the step's duration, which includes the timing itself.
    size_t event = 0;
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
    Array value;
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

  // If positive, steps divide their work for this many cores but run on one, and record their `loops`.
  int simulated_cores = 0;

  std::vector<Event> events;
  std::vector<Loop> loops;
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

// When the last of a loop's threads would finish, in nanoseconds, if the pool dealt out tasks that take those times.
int64_t SpanOf(const Profile::Loop& loop);

// What a model holds, whether or not this build can run it. Subgraphs count, and functions as their inlined nodes.
struct ModelSummary {
  std::vector<PortInfo> inputs, outputs;
  Metadata metadata;
  std::vector<FileStamp> files;
  std::map<std::string, int64_t> operators;  // How many nodes each has.
  std::map<DataType, int64_t> parameters;    // How many elements of each type the weights have.
  // For each input whose values pick from constant tables, as token ids do, the length of the shortest table.
  std::map<std::string, int64_t> table_lengths;
};

ModelSummary Summarize(const Model& model, const LoadOptions& options, StopToken& stop);

// Makes sure that the cache has the model's packed weights for these options, and returns the path of their file.
// Without a folder in the options or the environment, it uses one in which later loads of that path look by themselves.
std::string CompileModel(const Environment& environment, const Model& model, const LoadOptions& options,
                         StopToken& stop);

// The graph that a session with these options would run, one line for each node.
std::string DescribeGraph(const Environment& environment, const Model& model, const LoadOptions& options,
                          StopToken& stop);

// A fusion that a load has made, or has nearly made.
struct FusionReport {
  std::string_view fusion;
  std::string node;                   // The last of those concerned, in words.
  std::vector<std::string> replaced;  // The operators that are gone, if it was made.
  std::string reason;                 // Why it was refused, if it was.
};

std::vector<FusionReport> ListFusions(const Environment& environment, const Model& model, const LoadOptions& options,
                                      StopToken& stop);

struct MachineInfo {
  std::string isa;  // The instruction set in use.
  std::vector<std::string> supported_isas;
  int threads;  // That a session takes by default.
  int64_t level1_cache_bytes, level2_cache_bytes;
};

MachineInfo DescribeMachine();

// The most that some threads can do together, in a second.
struct MachineLimits {
  double operations;  // Multiplications and additions in float32, on the active instruction set.
  double bytes;       // Read from memory that no cache holds.
};

// Takes about half a second.
MachineLimits MeasureLimits(const Environment& environment, int threads, StopToken& stop);

// The operators of this build.
std::vector<std::string> OperatorNames();

}  // namespace ortolan
