#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "c/table/key_value_pairs.h"

namespace ortolan::capi {

struct OrtRunOptions {
  // Shared with the runs in progress, which may outlive the options.
  const std::shared_ptr<std::atomic<bool>> terminate = std::make_shared<std::atomic<bool>>();

  // These have no effect, but clients can read them back.
  int log_verbosity = 0;
  int log_severity = -1;
  std::string tag;
  TextMap config;
};

}  // namespace ortolan::capi
