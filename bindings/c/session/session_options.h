#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "c/custom_operators/domains.h"
#include "c/table/abi.h"
#include "c/values/value.h"
#include "ortolan/options.h"

namespace ortolan::capi {

struct OrtSessionOptions {
  // With all that is only resolved when a session is created.
  LoadOptions ToLoadOptions() const;

  LoadOptions load;
  std::map<std::string, OrtValue> initializers;
  std::vector<std::shared_ptr<const OperatorDomain>> domains;
  bool uses_global_pool = false;
  std::shared_ptr<std::atomic<bool>> canceled = std::make_shared<std::atomic<bool>>();

  OrtLoggingFunction log = nullptr;
  void* log_parameter = nullptr;
  std::string log_id;

  // These have no effect, but clients can read them back.
  bool memory_pattern = true;
  ExecutionMode execution_mode = ExecutionMode::kSequential;
};

}  // namespace ortolan::capi
