#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "c/table/key_value_pairs.h"
#include "c/values/memory_info.h"
#include "ortolan/environment.h"

namespace ortolan::capi {

struct OrtHardwareDevice {
  std::string vendor;
  MemoryLocation location;
  OrtKeyValuePairs metadata;
};

// A provider together with one of its devices.
struct OrtEpDevice {
  OrtEpDevice(const ProviderInfo& info, int id);

  std::string provider;
  OrtHardwareDevice hardware;
  OrtMemoryInfo memory;
  OrtKeyValuePairs metadata, options;
};

// Clients keep pointers to devices and to arrays of them, so neither is freed before this is.
class DeviceList {
 public:
  // The devices of the providers that are available now.
  const std::vector<const OrtEpDevice*>& Current(const Environment& environment) const;

 private:
  mutable std::mutex mutex_;
  mutable std::deque<OrtEpDevice> devices_;
  mutable std::deque<std::vector<const OrtEpDevice*>> arrays_;
};

}  // namespace ortolan::capi
