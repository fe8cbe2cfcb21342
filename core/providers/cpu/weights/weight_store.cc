#include "providers/cpu/weights/weight_store.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <string_view>
#include <vector>

#include "base/os/os.h"

namespace ortolan {
namespace {

// Bounds the time that a model with many nearly equal weights takes to load. Further ones with that hash are not
// shared.
constexpr size_t kMostCandidates = 16;

// Of the size, and of up to 64 evenly spaced cache lines.
size_t HashOfSample(const Tensor& weights) {
  const std::string_view bytes(reinterpret_cast<const char*>(weights.raw()), weights.bytes());
  size_t hash = bytes.size();
  for (size_t at = 0; at < bytes.size(); at += std::max(kAlignment, bytes.size() / 64)) {
    hash = 31 * hash + std::hash<std::string_view>()(bytes.substr(at, kAlignment));
  }
  return hash;
}

bool HaveSameBytes(const Context& context, const Tensor& a, const Tensor& b) {
  if (a.bytes() != b.bytes()) return false;
  if (a.raw() == b.raw()) return true;
  std::atomic<bool> same = true;
  context.ParallelFor(static_cast<int64_t>(a.bytes()), 0.1, [&](Chunk chunk) {
    if (same && std::memcmp(a.raw() + chunk.begin, b.raw() + chunk.begin, chunk.size()) != 0) same = false;
  });
  return same;
}

}  // namespace

Tensor WeightStore::Intern(const Context& context, const Tensor& weights) {
  const size_t hash = HashOfSample(weights);
  auto held = std::make_shared<const Tensor>(weights);
  // Declared outside the lock, which freeing one of them would take too. So push_back must not throw.
  std::vector<std::shared_ptr<const Tensor>> candidates;
  candidates.reserve(kMostCandidates);
  {
    const std::scoped_lock lock(os::ProcessMutex());
    if (entries_.size() > 2 * size_after_pruning_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      size_after_pruning_ = entries_.size();
    }
    for (auto [entry, end] = entries_.equal_range(hash); entry != end && candidates.size() < kMostCandidates; ++entry) {
      if (auto candidate = entry->second.lock()) candidates.push_back(std::move(candidate));
    }
    // Entered before it is compared, so that of two concurrent loads the later finds the earlier.
    if (candidates.size() < kMostCandidates) entries_.emplace(hash, held);
  }
  const auto equal = std::ranges::find_if(
      candidates, [&](const auto& candidate) { return HaveSameBytes(context, *candidate, weights); });
  if (equal != candidates.end()) held = *equal;
  return Tensor::Borrow(weights.type(), weights.shape(), held->raw(), held);
}

}  // namespace ortolan
