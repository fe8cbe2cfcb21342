#include "c/values/memory_info.h"

#include <algorithm>
#include <string>

#include "c/table/entries.h"
#include "c/table/status.h"

namespace ortolan::capi {
namespace {

constexpr uint32_t kNvidiaPciVendor = 0x10DE;

OrtMemoryInfo MemoryNamed(Text name, int id) {
  OrtMemoryInfo info{.name = {}, .id = id};
  if (name.size() >= info.name.size()) Refuse("the name of a memory is longer than 63 bytes");
  std::ranges::copy(name, info.name.begin());
  if (name.starts_with("Cuda")) info.vendor_id = kNvidiaPciVendor;
  if (name != "Cpu" && name != "CpuAligned4K") info.device_type = OrtMemoryInfoDeviceType::kGpu;
  if (name.ends_with("Pinned")) info.device_memory_type = OrtDeviceMemoryType::kHostAccessible;
  return info;
}

}  // namespace

MemoryLocation LocationOf(const OrtMemoryInfo& info) {
  if (info.device_type == OrtMemoryInfoDeviceType::kCpu || info.device_memory_type != OrtDeviceMemoryType::kDefault) {
    return {};
  }
  std::string memory = info.name.data();
  for (char& letter : memory) letter += letter >= 'A' && letter <= 'Z' ? 'a' - 'A' : 0;
  return {memory, info.id};
}

OrtMemoryInfo MemoryInfoOf(const MemoryLocation& location) {
  if (!location.on_device()) return kCpuMemory;
  std::string name = location.memory;
  if (name[0] >= 'a' && name[0] <= 'z') name[0] += 'A' - 'a';
  return MemoryNamed(name, location.device_id);
}

void CreateMemoryInfo(Text name, OrtAllocatorType allocator, int id, OrtMemType type, OrtMemoryInfo*& out) {
  out = new OrtMemoryInfo(MemoryNamed(name, id));
  out->allocator_type = allocator;
  out->memory_type = type;
}

void CreateCpuMemoryInfo(OrtAllocatorType allocator, OrtMemType type, OrtMemoryInfo*& out) {
  CreateMemoryInfo("Cpu", allocator, 0, type, out);
}

void CreateMemoryInfo_V2(Text name, OrtMemoryInfoDeviceType device, uint32_t vendor_id, int32_t id,
                         OrtDeviceMemoryType type, size_t /*alignment*/, OrtAllocatorType allocator,
                         OrtMemoryInfo*& out) {
  CreateMemoryInfo(name, allocator, id, OrtMemType::kDefault, out);
  out->device_type = device;
  out->vendor_id = vendor_id;
  out->device_memory_type = type;
}

void ReleaseMemoryInfo(OrtMemoryInfo* info) { delete info; }

void CompareMemoryInfo(const OrtMemoryInfo& a, const OrtMemoryInfo& b, int& out) {
  const bool equal =
      a.name == b.name && a.id == b.id && a.memory_type == b.memory_type && a.allocator_type == b.allocator_type;
  out = equal ? 0 : -1;
}

void MemoryInfoGetName(const OrtMemoryInfo& info, const char*& out) { out = info.name.data(); }
void MemoryInfoGetId(const OrtMemoryInfo& info, int& out) { out = info.id; }
void MemoryInfoGetMemType(const OrtMemoryInfo& info, OrtMemType& out) { out = info.memory_type; }
void MemoryInfoGetType(const OrtMemoryInfo& info, OrtAllocatorType& out) { out = info.allocator_type; }
void MemoryInfoGetDeviceType(const OrtMemoryInfo& info, OrtMemoryInfoDeviceType& out) { out = info.device_type; }
OrtDeviceMemoryType MemoryInfoGetDeviceMemType(const OrtMemoryInfo& info) { return info.device_memory_type; }
uint32_t MemoryInfoGetVendorId(const OrtMemoryInfo& info) { return info.vendor_id; }

}  // namespace ortolan::capi
