#include "base/threads/placement.h"

#include <algorithm>
#include <functional>
#include <tuple>

#include "base/os/os.h"
#include "base/threads/thread_pool.h"

namespace ortolan {
namespace {

// Cores of one kind differ by a few percent in their highest frequency, and count as alike.
constexpr double kSpeedOfSlowCore = 0.85;

}  // namespace

int WorthwhileCores(std::span<const os::Core> cores) {
  std::vector<double> speeds;
  for (const os::Core& core : cores) speeds.push_back(core.speed);
  std::ranges::sort(speeds, std::greater());
  int best = 1;
  for (int count = 2; count <= std::ssize(speeds); ++count) {
    if (count * speeds[count - 1] > best * speeds[best - 1]) best = count;
  }
  return best;
}

std::vector<int> WorkerPlaces(std::vector<os::Core> cores, int caller) {
  if (cores.empty()) return {};
  const double fastest = std::ranges::max(cores, {}, &os::Core::speed).speed;
  const auto is_slow = [&](const os::Core& core) { return core.speed < kSpeedOfSlowCore * fastest; };
  const auto own = std::ranges::find(cores, caller, &os::Core::processor);
  const os::Core home = own != cores.end() ? *own : cores.front();
  if (std::ranges::none_of(cores, [&](const os::Core& core) { return is_slow(core) || core.cache != home.cache; })) {
    return {};
  }
  std::erase(cores, home);
  std::ranges::sort(cores, {}, [&](const os::Core& core) {
    return std::tuple(is_slow(core), core.cache < home.cache, core.cache, core.processor);
  });
  std::vector<int> places;
  for (const os::Core& core : cores) places.push_back(core.processor);
  return places;
}

int DefaultThreads() {
  return std::min({WorthwhileCores(os::PhysicalCores()), os::UsableCores(), ThreadPool::kMaxThreads});
}

}  // namespace ortolan
