#include "runtime/profiler/arena_watcher.h"

#include "runtime/profiler/clock.h"
#include "runtime/profiler/profiler.h"

namespace ortolan {

void* ArenaWatcher::Allocate(size_t bytes) {
  void* block = arena_.Allocate(bytes);
  if (blocks_.size() >= Profile::kMaxEvents) return block;
  try {
    blocks_.push_back({arena_.OffsetOf(block), bytes, Nanoseconds()});
    in_use_[block] = blocks_.size() - 1;
  } catch (...) {
    arena_.Free(block, bytes);
    throw;
  }
  return block;
}

void ArenaWatcher::Free(void* block, size_t bytes) noexcept {
  if (const auto entry = in_use_.extract(block)) blocks_[entry.mapped()].end_ns = Nanoseconds();
  arena_.Free(block, bytes);
}

void ArenaWatcher::Name(const void* block, std::string_view value) {
  const auto found = in_use_.find(block);
  if (found != in_use_.end() && blocks_[found->second].value.empty()) blocks_[found->second].value = value;
}

Allocator& WatchArena(Profile& profile, Arena& arena) {
  profile.watcher = std::make_shared<ArenaWatcher>(arena, profile.blocks);
  return *profile.watcher;
}

}  // namespace ortolan
