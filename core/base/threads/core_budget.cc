#include "base/threads/core_budget.h"

#include <algorithm>

#include "base/integer.h"

namespace ortolan {

// The count of runs is exact. Races on the recent load only shorten or lengthen a grace period.
void CoreBudget::Leave(int threads) {
  const Load before = load_.fetch_sub(LoadOf(threads), std::memory_order_relaxed);
  if (RunsIn(before) == 1 || before < recent_load_.load(std::memory_order_relaxed)) return;
  recent_until_.store(Clock::now() + grace_, std::memory_order_relaxed);
  recent_load_.store(before, std::memory_order_relaxed);
}

CoreBudget::Load CoreBudget::CurrentLoad() {
  const Load load = load_.load(std::memory_order_relaxed), recent = recent_load_.load(std::memory_order_relaxed);
  if (recent <= load) return load;
  if (Clock::now() < recent_until_.load(std::memory_order_relaxed)) return recent;
  recent_load_.store(0, std::memory_order_relaxed);
  return load;
}

int CoreBudget::ShareOf(int threads) {
  const Load load = CurrentLoad();
  const int64_t spare = std::max(0, cores_ - RunsIn(load)), wanted = static_cast<uint32_t>(load);
  if (RunsIn(load) <= 1 || wanted <= spare) return threads;
  // Rounding up leaves no core idle, and the allowance keeps the total within the budget.
  return 1 + static_cast<int>(CeilDivide((threads - 1) * spare, wanted));
}

CoreBudget::Allowance CoreBudget::AllowanceFor(int threads) {
  const int runs = RunsIn(CurrentLoad());
  if (runs <= 1) return {std::max(cores_, threads) - 1, false};
  return {std::max(0, cores_ - runs), true};
}

}  // namespace ortolan
