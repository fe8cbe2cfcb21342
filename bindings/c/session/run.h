#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <vector>

#include "c/values/value.h"
#include "ortolan/session.h"

namespace ortolan::capi {

// One run, which holds all that it needs. The client may release its own objects while the run goes on.
class PendingRun {
 public:
  PendingRun(const InferenceSession& session, const OrtRunOptions* options);

  void AddInput(std::string_view name, const OrtValue& value);
  // The output is written to `destination` if that is a tensor. Otherwise it gets new memory at `location`.
  void AddOutput(std::string_view name, const OrtValue* destination, const MemoryLocation& location = {});

  // A value for each output. Call it once.
  std::vector<OrtValue> Execute();

 private:
  InferenceSession session_;
  std::shared_ptr<const std::atomic<bool>> terminate_;
  RunRequest request_;
  std::vector<OrtValue> destinations_;
  std::vector<std::shared_ptr<const void>> owners_of_inputs_;
};

}  // namespace ortolan::capi
