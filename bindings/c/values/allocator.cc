#include "c/values/allocator.h"

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <new>
#include <unordered_map>

#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/memory_info.h"
#include "ortolan/environment.h"

namespace ortolan::capi {

// Arenas grow and shrink by themselves, so there is nothing to configure.
struct OrtArenaCfg {};

namespace {

constexpr uint32_t kAllocatorVersion = 1;  // It says that only Alloc, Free and Info are there.
constexpr std::align_val_t kAlignment{64};

struct OwnAllocator : OrtAllocator {
  OrtMemoryInfo memory;
};

const OrtMemoryInfo* InfoOfOwn(const OrtAllocator* self) { return &static_cast<const OwnAllocator*>(self)->memory; }

void* AllocateOnHost(OrtAllocator* /*self*/, size_t size) {
  return size == 0 || size > PTRDIFF_MAX ? nullptr : ::operator new(size, kAlignment, std::nothrow);
}

void FreeOnHost(OrtAllocator* /*self*/, void* block) { ::operator delete(block, kAlignment); }

constinit OwnAllocator default_allocator = {{kAllocatorVersion, AllocateOnHost, FreeOnHost, InfoOfOwn}, kCpuMemory};

// A block on a device belongs to an array, which is kept until the block is freed.
struct DeviceAllocator : OwnAllocator {
  static void* Allocate(OrtAllocator* base, size_t size) noexcept {
    auto& self = *static_cast<DeviceAllocator*>(base);
    void* address = nullptr;
    ReleaseStatus(Guard([&] {
      Array block =
          self.environment.Allocate(LocationOf(self.memory), DataType::kUint8, {{static_cast<int64_t>(size)}});
      const std::scoped_lock lock(self.mutex);
      address = self.blocks.emplace(block.mutable_data(DataType::kUint8), block).first->first;
    }));
    return address;
  }

  static void Release(OrtAllocator* base, void* address) noexcept {
    auto& self = *static_cast<DeviceAllocator*>(base);
    const std::scoped_lock lock(self.mutex);
    self.blocks.erase(address);
  }

  Environment environment;
  std::mutex mutex;
  std::unordered_map<void*, Array> blocks;
};

}  // namespace

OrtAllocator& DefaultAllocator() { return default_allocator; }

OrtAllocator* AllocatorFor(const OrtMemoryInfo& memory) {
  const MemoryLocation location = LocationOf(memory);
  if (!location.on_device()) return &default_allocator;
  const Environment environment;
  environment.Allocate(location, DataType::kUint8, {{0}});  // It throws unless there is such a device.
  return new DeviceAllocator{
      {{kAllocatorVersion, DeviceAllocator::Allocate, DeviceAllocator::Release, InfoOfOwn}, memory}, environment};
}

bool IsOwn(const OrtAllocator& allocator) { return allocator.Info == InfoOfOwn; }

const OrtMemoryInfo& MemoryOf(const OrtAllocator& allocator) {
  return *NotNull(NotNull(allocator.Info, "the allocator's Info")(&allocator), "the allocator's memory info");
}

ClientBlocks::ClientBlocks(OrtAllocator& allocator) : allocator_(allocator) {
  if (IsOwn(allocator) && &allocator != &default_allocator) Refuse("the allocator's memory must be the CPU's");
}

ClientBlocks::~ClientBlocks() {
  for (void* block : blocks_) allocator_.Free(&allocator_, block);
}

void* ClientBlocks::AllocateBytes(size_t size) {
  if (size == 0) return nullptr;
  void* block = nullptr;
  AllocatorAlloc(allocator_, size, block);
  return blocks_.emplace_back(block);
}

char* ClientBlocks::Copy(std::string_view text) {
  char* const copy = Allocate<char>(text.size() + 1);
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

char* CopyForClient(std::string_view text, OrtAllocator& allocator) {
  ClientBlocks blocks(allocator);
  char* const copy = blocks.Copy(text);
  blocks.Keep();
  return copy;
}

char** CopyForClient(std::span<const std::string> texts, OrtAllocator& allocator) {
  ClientBlocks blocks(allocator);
  char** const copies = blocks.Allocate<char*>(texts.size());
  std::ranges::transform(texts, copies, [&](const std::string& text) { return blocks.Copy(text); });
  blocks.Keep();
  return copies;
}

void GetAllocatorWithDefaultOptions(OrtAllocator*& out) { out = &default_allocator; }
void CreateAllocator(const OrtSession& /*session*/, const OrtMemoryInfo& memory, OrtAllocator*& out) {
  out = AllocatorFor(memory);
}

void GetSharedAllocator(OrtEnv& /*env*/, const OrtMemoryInfo& memory, OrtAllocator*& out) {
  out = LocationOf(memory).on_device() ? nullptr : &default_allocator;
}

void ReleaseAllocator(OrtAllocator* allocator) {
  if (allocator != nullptr && allocator->Alloc == DeviceAllocator::Allocate)
    delete static_cast<DeviceAllocator*>(allocator);
}

void AllocatorAlloc(OrtAllocator& allocator, size_t size, void*& out) {
  out = NotNull(allocator.Alloc, "the allocator's Alloc")(&allocator, size);
  if (out == nullptr && size > 0) {
    throw Error(ErrorCode::kOutOfMemory, "the allocator could not give " + std::to_string(size) + " bytes");
  }
}

void AllocatorFree(OrtAllocator& allocator, void* block) {
  NotNull(allocator.Free, "the allocator's Free")(&allocator, block);
}

void AllocatorGetInfo(const OrtAllocator& allocator, const OrtMemoryInfo*& out) { out = &MemoryOf(allocator); }

void CreateArenaCfg(size_t /*limit*/, int /*strategy*/, int /*first_chunk*/, int /*waste*/, OrtArenaCfg*& out) {
  out = new OrtArenaCfg();
}

void CreateArenaCfgV2(Texts /*keys*/, const size_t* /*values*/, size_t /*count*/, OrtArenaCfg*& out) {
  out = new OrtArenaCfg();
}

void ReleaseArenaCfg(OrtArenaCfg* config) { delete config; }

}  // namespace ortolan::capi
