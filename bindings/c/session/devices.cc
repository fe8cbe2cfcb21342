#include "c/session/devices.h"

#include <algorithm>
#include <utility>

#include "c/session/environment.h"
#include "c/table/arguments.h"
#include "c/table/entries.h"

namespace ortolan::capi {

OrtEpDevice::OrtEpDevice(const ProviderInfo& info, int id)
    : provider(info.name),
      hardware{.vendor = info.vendor, .location = {info.memory, id}, .metadata = OrtKeyValuePairs()},
      memory(MemoryInfoOf(hardware.location)) {}

const std::vector<const OrtEpDevice*>& DeviceList::Current(const Environment& environment) const {
  const std::vector<ProviderInfo> providers = environment.AvailableProviders();
  const std::scoped_lock lock(mutex_);
  std::vector<const OrtEpDevice*> array;
  for (const ProviderInfo& provider : providers) {
    for (int id = 0; id < provider.devices; ++id) {
      const auto known = std::ranges::find_if(devices_, [&](const OrtEpDevice& device) {
        return device.provider == provider.name && device.hardware.location.device_id == id;
      });
      array.push_back(known != devices_.end() ? &*known : &devices_.emplace_back(provider, id));
    }
  }
  if (arrays_.empty() || arrays_.back() != array) arrays_.push_back(std::move(array));
  return arrays_.back();
}

void GetEpDevices(const OrtEnv& env, const OrtEpDevice* const*& devices, size_t& count) {
  const std::vector<const OrtEpDevice*>& current = env.devices.Current(env.environment);
  devices = current.data();
  count = current.size();
}

void GetNumHardwareDevices(const OrtEnv& env, size_t& count) { count = env.devices.Current(env.environment).size(); }

void GetHardwareDevices(const OrtEnv& env, const OrtHardwareDevice** devices, size_t room) {
  const std::vector<const OrtEpDevice*>& current = env.devices.Current(env.environment);
  RequireRoom(room, current.size());
  std::ranges::transform(current, NotNull(devices, "the buffer"), [](const auto* device) { return &device->hardware; });
}

OrtHardwareDeviceType HardwareDevice_Type(const OrtHardwareDevice& device) {
  return device.location.on_device() ? OrtHardwareDeviceType::kGpu : OrtHardwareDeviceType::kCpu;
}

uint32_t HardwareDevice_VendorId(const OrtHardwareDevice& device) { return MemoryInfoOf(device.location).vendor_id; }
const char* HardwareDevice_Vendor(const OrtHardwareDevice& device) { return device.vendor.c_str(); }
uint32_t HardwareDevice_DeviceId(const OrtHardwareDevice& device) { return device.location.device_id; }
const OrtKeyValuePairs* HardwareDevice_Metadata(const OrtHardwareDevice& device) { return &device.metadata; }

const char* EpDevice_EpName(const OrtEpDevice& device) { return device.provider.c_str(); }
const char* EpDevice_EpVendor(const OrtEpDevice& device) { return device.hardware.vendor.c_str(); }
const OrtKeyValuePairs* EpDevice_EpMetadata(const OrtEpDevice& device) { return &device.metadata; }
const OrtKeyValuePairs* EpDevice_EpOptions(const OrtEpDevice& device) { return &device.options; }
const OrtHardwareDevice* EpDevice_Device(const OrtEpDevice& device) { return &device.hardware; }

const OrtMemoryInfo* EpDevice_MemoryInfo(const OrtEpDevice& device, OrtDeviceMemoryType type) {
  return type == OrtDeviceMemoryType::kDefault ? &device.memory : &kCpuMemory;
}

}  // namespace ortolan::capi
