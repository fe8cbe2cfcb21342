#include "providers/cuda/runtime/discovery.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <ranges>
#include <vector>

#include "base/error.h"
#include "providers/cuda/runtime/check.h"
#include "providers/cuda/runtime/nvidia_library.h"
#include "providers/cuda/runtime/nvml_interface.h"

namespace ortolan::cuda {
namespace {

constexpr int kLeastCapability = 75;

[[noreturn]] void RefuseDriver() {
  Fail(ErrorCode::kFail, "it needs an NVIDIA driver for CUDA {} or newer, and this machine has none",
       CUDART_VERSION / 1000);
}

[[noreturn]] void RefuseNoDevice() {
  Fail(ErrorCode::kFail, "the NVIDIA driver shows no GPU: see nvidia-smi and CUDA_VISIBLE_DEVICES");
}

void RequireCapability(int device, int capability) {
  if (capability >= kLeastCapability) return;
  Fail(ErrorCode::kFail, "device {} has compute capability {}.{}, but 7.5 (Turing) or newer is needed", device,
       capability / 10, capability % 10);
}

struct Inventory {
  int driver_version = 0;
  std::vector<int> capabilities;  // Of every GPU of the machine.
};

Inventory TakeInventory() {
  const NvidiaLibrary library("libnvidia-ml.so.1");
  const auto call = [&]<class Function>(const char* name, auto... arguments) {
    Function* function = nullptr;
    library.Find(function, name);
    if (function(arguments...) != nvml::kSuccess) Fail(ErrorCode::kFail, "{} failed", std::string_view(name));
  };
  call.operator()<nvml::Init>("nvmlInit_v2");
  nvml::Shutdown* shut_down = nullptr;
  library.Find(shut_down, "nvmlShutdown");
  const auto end = [](nvml::Shutdown** function) { (*function)(); };
  const std::unique_ptr<nvml::Shutdown*, decltype(end)> ending(&shut_down);

  Inventory inventory;
  unsigned count = 0;
  call.operator()<nvml::GetCudaDriverVersion>("nvmlSystemGetCudaDriverVersion_v2", &inventory.driver_version);
  call.operator()<nvml::GetCount>("nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    nvml::Handle device = nullptr;
    int major = 0, minor = 0;
    call.operator()<nvml::GetHandle>("nvmlDeviceGetHandleByIndex_v2", index, &device);
    call.operator()<nvml::GetCapability>("nvmlDeviceGetCudaComputeCapability", device, &major, &minor);
    inventory.capabilities.push_back(10 * major + minor);
  }
  return inventory;
}

// The driver takes the entries of CUDA_VISIBLE_DEVICES up to the first that names no device. An empty list hides all.
int VisibleOf(int installed) {
  const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr || installed == 0) return installed;
  int visible = 0;
  for (const auto part : std::views::split(std::string_view(list), ',')) {
    std::string_view entry(part.begin(), part.end());
    entry.remove_prefix(std::min(entry.find_first_not_of(' '), entry.size()));
    int index = -1;
    std::from_chars(entry.data(), entry.data() + entry.size(), index);
    if ((index < 0 || index >= installed) && !entry.starts_with("GPU-") && !entry.starts_with("MIG-")) break;
    ++visible;
  }
  return visible;
}

}  // namespace

int CountDevices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) RefuseDriver();
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) RefuseNoDevice();
  Check(status, "count the devices");
  for (int device = 0;; ++device) {
    try {
      UsableCapability(device);
      return count;
    } catch (const Error&) {
      if (device + 1 == count) throw;
    }
  }
}

std::optional<int> CountDevicesWithoutDriver() {
  Inventory inventory;
  try {
    inventory = TakeInventory();
  } catch (const Error&) {
    return std::nullopt;
  }
  // A newer CUDA can run on an older driver through NVIDIA's compatibility package, which only the runtime sees.
  if (inventory.driver_version / 1000 < CUDART_VERSION / 1000) return std::nullopt;
  const int visible = VisibleOf(static_cast<int>(inventory.capabilities.size()));
  if (visible == 0) RefuseNoDevice();
  RequireCapability(0, std::ranges::max(inventory.capabilities));
  return visible;
}

int UsableCapability(int device) {
  const int capability = 10 * AttributeOf(device, cudaDevAttrComputeCapabilityMajor) +
                         AttributeOf(device, cudaDevAttrComputeCapabilityMinor);
  RequireCapability(device, capability);
  if (AttributeOf(device, cudaDevAttrMemoryPoolsSupported) == 0) {
    Fail(ErrorCode::kFail, "the driver has no memory pools for device {}", device);
  }
  return capability;
}

}  // namespace ortolan::cuda
