#include "ops/random/generator.h"

#include <bit>
#include <chrono>

namespace ortolan {
namespace {

constinit std::atomic<bool> process_is_seeded = false;
constinit std::atomic<int64_t> process_seed = 0;
constinit std::atomic<uint64_t> process_draws = 0;

}  // namespace

void SetProcessSeed(int64_t seed) {
  process_seed = seed;
  process_draws = 0;
  process_is_seeded = true;
}

std::optional<int64_t> ProcessSeed() { return process_is_seeded ? std::optional(process_seed.load()) : std::nullopt; }

Generator::Generator(const Attributes& attributes) : runs_(std::make_shared<std::atomic<uint64_t>>(0)) {
  // Dropout's seed is an integer, and the others' a float.
  if (const Attribute* seed = attributes.Find("seed")) {
    const auto* whole = std::get_if<int64_t>(&seed->data);
    seed_ = whole != nullptr ? *whole : std::bit_cast<uint32_t>(attributes.Float("seed"));
  }
}

RandomStream Generator::Next() const {
  if (!seed_ && process_is_seeded) return RandomStream(RandomStream(process_seed).Bits(process_draws++));
  // The clock is read in every run, or forked children would all draw the same numbers.
  const uint64_t seed = seed_ ? *seed_
                              : RandomStream(std::bit_cast<uintptr_t>(runs_.get()))
                                    .Bits(std::chrono::system_clock::now().time_since_epoch().count());
  return RandomStream(RandomStream(seed).Bits(runs_->fetch_add(1, std::memory_order_relaxed)));
}

}  // namespace ortolan
