#include "runtime/arena.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace ortolan {
namespace {

void RunNeeding(Arena& arena, size_t bytes) {
  arena.Free(arena.Allocate(bytes), bytes);
  arena.Settle();
}

TEST_CASE("live blocks are aligned and never overlap, in the arena or past its end") {
  Arena arena;
  uint64_t state = 7;
  const auto next = [&] { return (state = state * 6364136223846793005 + 1) >> 33; };
  for (size_t run = 1; run <= 6; ++run) {
    std::vector<std::span<uint8_t>> live;
    for (int step = 0; step < 2000 || !live.empty(); ++step) {
      if (step < 2000 && (live.empty() || next() % 5 < 3)) {
        const size_t size = next() % (300 * run);
        live.emplace_back(static_cast<uint8_t*>(arena.Allocate(size)), size);
        CHECK(reinterpret_cast<uintptr_t>(live.back().data()) % kAlignment == 0);
        std::ranges::fill(live.back(), static_cast<uint8_t>(size));
      } else {
        std::swap(live[next() % live.size()], live.back());
        CHECK(std::ranges::count(live.back(), static_cast<uint8_t>(live.back().size())) == live.back().size());
        arena.Free(live.back().data(), live.back().size());
        live.pop_back();
      }
    }
    arena.Settle();
  }
}

TEST_CASE("an arena follows what runs need") {
  constexpr size_t kSmall = 1 << 20, kLarge = 200 << 20;
  Arena arena;
  RunNeeding(arena, kSmall);
  if (Arena::kKeepsNothing) {
    CHECK(arena.capacity() == 0);
    return;
  }
  CHECK(arena.capacity() >= kSmall);
  RunNeeding(arena, kLarge);
  CHECK(arena.capacity() < kLarge);
  RunNeeding(arena, kLarge);
  CHECK(arena.capacity() >= kLarge);
  for (int run = 0; run < 32; ++run) RunNeeding(arena, kSmall);
  CHECK(arena.capacity() < 2 * kSmall);
}

}  // namespace
}  // namespace ortolan
