#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/shelf.h"
#include "ortolan/provider.h"
#include "providers/cuda/placement.h"
#include "providers/cuda/settings.h"
#include "runtime/frame.h"

namespace ortolan::cuda {

// For each node of an offer, why it is declined, or nothing.
std::vector<std::optional<std::string>> ReasonsToDecline(const OrtolanGraph& offer);

// A compiled part of a model. The core's passes, memory plan and executor serve it, over the device's memory.
class Region {
 public:
  // Thrown where the caller's own callback has failed, and so knows why.
  struct CallerFailed {
    OrtolanStatus status;
  };

  Region(Gpu& gpu, const Settings& settings, const OrtolanGraph& excerpt);

  const Borders& borders() const { return borders_; }

  // Any number of threads may call it.
  void Run(const OrtolanRun& run);

 private:
  class Results;

  Gpu& gpu_;
  Settings settings_;
  Borders borders_;
  std::optional<Program> program_;
  Shelf<Frame> idle_frames_;
};

}  // namespace ortolan::cuda
