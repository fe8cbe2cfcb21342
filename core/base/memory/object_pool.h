#pragma once

#include <array>
#include <atomic>
#include <memory>

namespace ortolan {

// Keeps objects that are costly to make, for reuse. It is lock-free, so a fork cannot leave it locked.
template <class T>
class ObjectPool {
 public:
  ObjectPool() = default;
  ObjectPool(const ObjectPool&) = delete;
  ObjectPool& operator=(const ObjectPool&) = delete;
  ~ObjectPool() {
    for (std::atomic<T*>& place : places_) delete place.load();
  }

  // Returns null when the pool is empty.
  std::unique_ptr<T> Take() {
    for (std::atomic<T*>& place : places_) {
      if (place.load(std::memory_order_relaxed) == nullptr) continue;
      if (T* item = place.exchange(nullptr, std::memory_order_acquire)) return std::unique_ptr<T>(item);
    }
    return nullptr;
  }

  // Destroys the item when the pool is full.
  void Put(std::unique_ptr<T> item) noexcept {
    T* const owned = item.release();
    if (owned == nullptr) return;
    for (std::atomic<T*>& place : places_) {
      T* vacant = nullptr;
      if (place.compare_exchange_strong(vacant, owned, std::memory_order_release)) return;
    }
    delete owned;
  }

  // Destroys the items for which `keep` returns false. They leave the pool one at a time, so that it stays of use.
  template <class Keep>
  void KeepIf(Keep keep) noexcept {
    for (std::atomic<T*>& place : places_) {
      std::unique_ptr<T> item(place.exchange(nullptr, std::memory_order_acquire));
      if (item == nullptr || !keep(*item)) continue;
      // Back to its own place, so that those that are taken most often stay first.
      Put(std::unique_ptr<T>(place.exchange(item.release(), std::memory_order_acq_rel)));
    }
  }

 private:
  std::array<std::atomic<T*>, 32> places_{};
};

}  // namespace ortolan
