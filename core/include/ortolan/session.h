#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ortolan/array.h"
#include "ortolan/environment.h"
#include "ortolan/model.h"
#include "ortolan/options.h"
#include "ortolan/stop_token.h"

namespace ortolan {

struct Profile;

// An output that a run should give.
struct OutputRequest {
  size_t index = 0;  // Among InferenceSession::outputs().

  // If set, the output is written into this writable tensor, which must have its type and shape. It may be the memory
  // of an input: an operator can then update a cache in place, and even a run that fails may change it. No other
  // destination in the process's own memory is written unless the run succeeds and every output fits.
  Array destination;

  // The rest describe the new memory of an output that has no destination.
  MemoryLocation location;
  // It is dense once its axes are put in this order. Empty for row-major.
  std::span<const int64_t> axis_order;
  // It is left as it was computed, with any strides that are not negative, and may share memory with other outputs.
  bool any_layout = false;
};

struct RunRequest {
  // One for each of InferenceSession::inputs(), with no value to leave one out. Tensors may have any strides and be on
  // any device. Run empties this list. It never writes to borrowed memory, but may reuse that of an allocated array
  // that has no other copy.
  std::vector<Array> inputs;
  // Empty for all outputs, each in new memory.
  std::vector<OutputRequest> outputs;

  StopToken* stop = nullptr;
  // Whether a provider's failure is a warning, after which the CPU takes over this run and all later ones. It needs
  // LoadOptions::reloadable. A run with destinations, or with outputs on a device, is never repeated.
  bool fall_back = false;
  // Lets the config entry ortolan.grow_caches take effect. Key-value caches may then come back strided and read-only.
  bool share_caches = false;
  Profile* profile = nullptr;  // See ortolan/tools.h.
};

// Which provider runs a node, and why those before it do not.
struct NodeAssignment {
  std::string node;  // In words, as errors name it.
  std::string op;    // After its domain and a colon, if it has one.
  std::string provider;
  int64_t region = -1;  // Counts the regions of other providers than the CPU from 0.
  std::vector<std::pair<std::string, std::string>> declined;  // Providers and their reasons.
};

// A model, ready to run. Copies share it, and any number of threads may use it at once.
class InferenceSession {
 public:
  InferenceSession(const Environment& environment, const Model& model, const LoadOptions& options, StopToken& stop);
  InferenceSession(const Environment& environment, const std::string& path, const LoadOptions& options = {});
  InferenceSession(const Environment& environment, std::span<const std::byte> model, const LoadOptions& options = {});

  // Includes the inputs that have an initial value.
  const std::vector<PortInfo>& inputs() const;
  const std::vector<PortInfo>& outputs() const;
  // The inputs that a run must be given.
  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;
  // These throw, listing the model's names, for a name that it lacks.
  size_t InputIndex(std::string_view name) const;
  size_t OutputIndex(std::string_view name) const;

  const Metadata& metadata() const;
  // The files that the model was read from, its own first.
  const std::vector<FileStamp>& files() const;
  // About how much memory its weights take.
  size_t weight_bytes() const;
  // The providers in use, in order of preference.
  std::vector<std::string> providers() const;
  // A row for each node that folding has left.
  std::vector<NodeAssignment> assignments() const;

  // Gives an array for each requested output. By default it is dense and writable, shares memory with no input, weight
  // or other output, and may outlive the session. An output that has a destination comes back as that.
  std::vector<Array> Run(RunRequest& request) const;
  // The same by name, for all outputs. Setting `stop` from another thread ends the run.
  std::map<std::string, Array> Run(const std::map<std::string, Array>& inputs,
                                   const std::atomic<bool>* stop = nullptr) const;

  // Waits for all the work that anyone in this process has queued on the session's devices.
  void Synchronize() const;

  // Records each run and its steps, up to a million events, unless the session is recording already.
  void StartProfiling(const std::string& prefix) const;
  // Writes the events in Chrome's trace format to a new file, PREFIX_DATE_TIME.json, and returns its path, or "" if
  // nothing is being recorded. A profile that is never ended is written when the session is destroyed.
  std::string EndProfiling() const;
  // When the latest profile started, in nanoseconds since 1970, or 0.
  int64_t profiling_start_ns() const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace ortolan
