#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/threads/stop_token.h"
#include "onnx/model.h"
#include "runtime/profile.h"
#include "session/env.h"
#include "session/options.h"
#include "tensor/value.h"

namespace ortolan {

struct Assignment;

// The providers that can run, the CPU's last.
std::vector<std::string> AvailableProviders(Env& env);

// What the caller wants of an output, should it be computed on a device.
struct DeviceOutput {
  bool stays = false;  // Otherwise it is copied to the host.
  // If there is one, the output may be written into it and come back as it. If it comes back as another tensor, the
  // copy is the caller's to make.
  Tensor target;
};

// How a run gives back the key-value caches that it has extended in place. See tensor/cache_memory.h.
enum class CacheOutputs : uint8_t {
  kDense,   // Like any other output.
  kShared,  // As they lie: strided, and never to be written.
};

// A model, ready to run. It never changes, so any number of threads may use it at once.
class Session {
 public:
  Session(std::shared_ptr<Env> env, const ModelSource& source, const SessionOptions& options, StopToken& stop);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Includes those with an initial value, which a caller may leave out.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const Metadata& metadata() const;
  std::vector<std::string> providers() const;
  // Which provider has each node. See runtime/provider.h.
  const std::vector<Assignment>& assignments() const;
  // The files that the model was read from, its own first.
  const std::vector<File::Stamp>& files() const;
  // About how much memory its weights take.
  size_t weight_bytes() const;

  // These throw, listing the model's names, for a name that it lacks.
  size_t InputIndex(std::string_view name) const;
  size_t OutputIndex(std::string_view name) const;

  // Takes a value for each of inputs(), or none to leave it out, and checks them against the model. Borrowed memory is
  // only read, and no reference to it outlives the call. Returns a value for each of outputs(), whose tensors are
  // dense, are the caller's alone, and need neither the session nor the Env. An input that nothing else holds may be
  // written over, and come back as an output. Inputs may lie on any device. `device_outputs` is empty, or has one for
  // each of outputs().
  std::vector<Value> Run(std::vector<Value> inputs, StopToken& stop, Profile* profile = nullptr,
                         CacheOutputs caches = CacheOutputs::kDense,
                         std::span<const DeviceOutput> device_outputs = {}) const;

  // Waits for all the work that anyone in this process has queued on the session's devices.
  void Synchronize() const;

 private:
  struct State;

  std::shared_ptr<Env> env_;
  std::unique_ptr<const State> state_;
};

// The graph that a session with these options would run, one line for each node.
std::string DescribeGraph(Env& env, const ModelSource& source, const SessionOptions& options, StopToken& stop);

}  // namespace ortolan
