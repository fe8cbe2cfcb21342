#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "ortolan/tools.h"
#include "runtime/arena.h"

namespace ortolan {

class ArenaWatcher final : public Allocator {
 public:
  ArenaWatcher(Arena& arena, std::vector<Profile::Block>& blocks) : arena_(arena), blocks_(blocks) {}

  void* Allocate(size_t bytes) override;
  void Free(void* block, size_t bytes) noexcept override;

  // Names each block after the first value stored in it. Memory outside the arena is ignored.
  void Name(const void* block, std::string_view value);

 private:
  Arena& arena_;
  std::vector<Profile::Block>& blocks_;
  std::unordered_map<const void*, size_t> in_use_;  // Places in `blocks_`.
};

}  // namespace ortolan
