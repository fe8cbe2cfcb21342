#include "session/plans.h"

#include <algorithm>
#include <mutex>

#include "base/os/os.h"

namespace ortolan {

std::shared_ptr<Plans::Plan> Plans::For(std::span<const OutputRequest> requests) {
  SmallVector<bool, 8> wanted(whole_.program.outputs.size(), requests.empty());
  for (const OutputRequest& request : requests) wanted[request.index] = true;
  // A pointer without an owner, so that the usual run counts no references.
  if (std::ranges::count(wanted, false) == 0) return {std::shared_ptr<Plan>(), &whole_};
  const std::span<const bool> flags(wanted.data(), wanted.size());
  if (std::shared_ptr<Plan> plan = Find(flags)) return plan;

  std::shared_ptr<Plan> plan(new Plan{whole_.program.Pruned(flags), wanted});
  std::shared_ptr<Plan> evicted = plan;  // It is destroyed outside the lock.
  const std::scoped_lock lock(os::ProcessMutex());
  partial_.back().swap(evicted);
  std::rotate(partial_.begin(), partial_.end() - 1, partial_.end());
  return plan;
}

std::shared_ptr<Plans::Plan> Plans::Find(std::span<const bool> wanted) {
  const std::scoped_lock lock(os::ProcessMutex());
  const auto found = std::ranges::find_if(
      partial_, [&](const auto& plan) { return plan != nullptr && std::ranges::equal(plan->wanted, wanted); });
  if (found == partial_.end()) return nullptr;
  std::rotate(partial_.begin(), found, found + 1);
  return partial_.front();
}

}  // namespace ortolan
