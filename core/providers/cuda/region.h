#pragma once

#include <optional>
#include <span>

#include "base/memory/object_pool.h"
#include "ortolan/provider.h"
#include "providers/cuda/placement.h"
#include "providers/cuda/replayer.h"
#include "providers/cuda/settings.h"
#include "runtime/frame.h"

namespace ortolan::cuda {

// A compiled part of a model. The core's passes, memory plan and executor serve it, over the device's memory.
class Region {
 public:
  Region(Gpu& gpu, const Settings& settings, const OrtolanGraph& excerpt);

  const Borders& borders() const { return borders_; }

  // Any number of threads may call it.
  void Run(const OrtolanRun& run);

 private:
  void Enqueue(Stream& stream, const OrtolanRun& run, std::span<const Tensor> inputs, Results& results);

  Gpu& gpu_;
  Settings settings_;
  Borders borders_;
  std::optional<Program> program_;
  ObjectPool<Frame> idle_frames_;
  Replayer replayer_{gpu_};
};

}  // namespace ortolan::cuda
