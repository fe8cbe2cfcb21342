#include "base/threads/idle_prefetch.h"

#include <algorithm>

#include "base/memory/allocator.h"

namespace ortolan {
namespace {

// Memory delivers this much in about the time of one pause instruction, so new work is noticed no later.
constexpr int64_t kBytesPerIdleStep = 8 * kAlignment;

struct IdleRange {
  const char *next = nullptr, *end = nullptr;
};

constinit thread_local IdleRange idle_range;

}  // namespace

void PrefetchWhenIdle(const void* data, int64_t bytes) {
  idle_range = {static_cast<const char*>(data), static_cast<const char*>(data) + bytes};
}

bool PrefetchSome() {
  IdleRange& range = idle_range;
  const int64_t bytes = std::min<int64_t>(kBytesPerIdleStep, range.end - range.next);
  for (int64_t at = 0; at < bytes; at += kAlignment) __builtin_prefetch(range.next + at, 0, 2);
  range.next += bytes;
  return bytes > 0;
}

}  // namespace ortolan
