#include "providers/cpu/weights/weight_store.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <string_view>

#include "base/os/os.h"
#include "ops/common/tensors.h"
#include "ops/common/weight_pieces.h"

namespace ortolan {
namespace {

// Bounds the time that a model with many nearly equal weights takes to load. Further ones with that hash are not
// shared.
constexpr size_t kMostCandidates = 16;

// Of up to 64 evenly spaced cache lines.
size_t HashOfSample(const Tensor& weights) {
  const std::string_view bytes(reinterpret_cast<const char*>(weights.raw()), weights.bytes());
  size_t hash = 0;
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

Tensor ViewOf(DataType type, const Shape& shape, const std::shared_ptr<const Tensor>& held) {
  return Tensor::Borrow(type, shape, held->raw(), held);
}

}  // namespace

void WeightStore::Collect(Key first, Key last, Candidates& candidates) const {
  const auto end = entries_.upper_bound(last);
  for (auto entry = entries_.lower_bound(first); entry != end && candidates.size() < kMostCandidates; ++entry) {
    if (auto candidate = entry->second.lock()) candidates.push_back(std::move(candidate));
  }
}

std::shared_ptr<const Tensor> WeightStore::Hold(const Context& context, const Tensor& weights) {
  const Key key = {weights.bytes(), HashOfSample(weights)};
  auto held = std::make_shared<const Tensor>(weights);
  Candidates candidates;
  candidates.reserve(kMostCandidates);
  {
    const std::scoped_lock lock(os::ProcessMutex());
    if (entries_.size() > 2 * size_after_pruning_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      size_after_pruning_ = entries_.size();
    }
    Collect(key, key, candidates);
    // Entered before it is compared, so that of two concurrent loads the later finds the earlier.
    if (candidates.size() < kMostCandidates) entries_.emplace(key, held);
  }
  const auto equal = std::ranges::find_if(
      candidates, [&](const auto& candidate) { return HaveSameBytes(context, *candidate, weights); });
  return equal != candidates.end() ? *equal : held;
}

Tensor WeightStore::Intern(const Context& context, const Tensor& weights) {
  return ViewOf(weights.type(), weights.shape(), Hold(context, weights));
}

Tensor WeightStore::FindOrMake(const Context& context, const Recipe& recipe, FunctionRef<Tensor()> make) {
  if (!kMakesOnce || !hash_.has_key()) return make();
  const Origin origin(context, hash_, recipe);
  std::vector<std::shared_ptr<const Product>> candidates;
  {
    const std::scoped_lock lock(os::ProcessMutex());
    std::erase_if(by_outline_, [](const auto& entry) { return entry.second->bytes.expired(); });
    const auto [first, end] = by_outline_.equal_range(origin.outline());
    for (auto entry = first; entry != end; ++entry) candidates.push_back(entry->second);
  }
  for (const auto& earlier : candidates) {
    const std::shared_ptr<const Tensor> held = earlier->bytes.lock();
    if (held != nullptr && origin.Matches(earlier->traces)) return ViewOf(earlier->type, earlier->shape, held);
  }
  if (candidates.size() >= kMostCandidates) return make();

  std::vector<Origin::Trace> traces;
  const Tensor made = origin.Record(make, traces);
  const std::shared_ptr<const Tensor> held = Hold(context, made);
  const auto product = std::make_shared<const Product>(Product{std::move(traces), made.type(), made.shape(), held});
  {
    const std::scoped_lock lock(os::ProcessMutex());
    by_outline_.emplace(origin.outline(), product);
  }
  return ViewOf(made.type(), made.shape(), held);
}

Tensor WeightStore::FindEqual(const Context& context, const Tensor& deferred) const {
  if (!SlicedAxis(deferred)) return {};
  Candidates candidates;
  candidates.reserve(kMostCandidates);
  {
    const std::scoped_lock lock(os::ProcessMutex());
    Collect({deferred.bytes(), 0}, {deferred.bytes(), SIZE_MAX}, candidates);
  }
  std::vector<Tensor> equal;
  for (const auto& held : candidates) equal.push_back(ViewOf(deferred.type(), deferred.shape(), held));
  for (const WeightPiece& piece : PiecesOf(context, deferred, Shape(deferred.rank(), 1))) {
    if (equal.empty()) break;
    const Tensor own = Dense(piece.context, piece.Read());
    std::erase_if(equal, [&](const Tensor& other) {
      return !HaveSameBytes(context, own, Dense(piece.context, piece.ReadFrom(other)));
    });
  }
  return equal.empty() ? Tensor() : equal.front();
}

}  // namespace ortolan
