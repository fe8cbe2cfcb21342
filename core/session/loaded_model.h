#pragma once

#include <vector>

#include "base/memory/object_pool.h"
#include "ortolan/session.h"
#include "runtime/frame.h"
#include "session/loader.h"

namespace ortolan {

// A model, planned for one choice of providers. It never changes, so any number of threads may run it at once. An
// InferenceSession has one, and replaces it if it falls back to the CPU.
class LoadedModel {
 public:
  LoadedModel(const ModelSource& source, const SessionOptions& options, StopToken& stop);

  const Loaded& loaded() const { return loaded_; }
  bool OnCpuAlone() const { return loaded_.providers.delegates.empty(); }

  std::vector<Array> Run(RunRequest& request) const;

 private:
  LoadedModel(const ModelSource& source, const SessionOptions& options, StopToken& stop, Graph&& graph);

  Environment environment_;
  bool uses_arena_, grows_caches_;
  Loaded loaded_;
  bool has_device_;
  Program program_;
  mutable ObjectPool<Frame> frames_;
};

}  // namespace ortolan
