#include "base/threads/context.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>

#include "base/cpu/subnormals.h"
#include "base/os/os.h"
#include "base/threads/costs.h"
#include "base/threads/thread_pool.h"
#include "ortolan/stop_token.h"

namespace ortolan {
namespace {

// Threads check for a stop between chunks, so this keeps a stop prompt.
constexpr double kMostCyclesPerChunk = 4'000'000;
// An item this long must check for a stop itself, and the caller keeps polling while it runs.
constexpr double kCyclesOfLongItem = 100'000'000;

// Distributes the items of one loop by work stealing. A thread takes chunks from the front of its own share and steals
// from the back of others'. So each thread works on adjacent items, and much the same ones in consecutive loops.
class Shares {
 public:
  Shares(int64_t count, int threads, int64_t chunk_size) : threads_(threads), chunk_size_(chunk_size) {
    for (int64_t thread = 0, begin = 0; thread < threads; ++thread) {
      const int64_t end = (thread + 1) * (count / threads) + (thread + 1) * (count % threads) / threads;
      const int64_t chunks = CeilDivide(end - begin, chunk_size);
      shares_[thread] = {begin, end, chunks, chunks};
      begin = end;
    }
  }

  void Work(int thread, FunctionRef<void(Chunk)> body, const Context& context) noexcept {
    const auto take_one = [](int64_t& count) {
      return std::atomic_ref(count).fetch_sub(1, std::memory_order_relaxed) - 1;
    };
    try {
      for (int offset = 0; offset < threads_; ++offset) {
        Share& share = shares_[(thread + offset) % threads_];
        for (int64_t taken = 0; !failed_.load(std::memory_order_relaxed) && take_one(share.unclaimed) >= 0; ++taken) {
          const int64_t begin = share.begin + (offset == 0 ? taken : take_one(share.unstolen)) * chunk_size_;
          context.CheckStop();
          body({begin, std::min(share.end, begin + chunk_size_), thread});
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void RethrowFailure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(kAlignment) Share {
    int64_t begin, end;
    int64_t unclaimed, unstolen;  // In chunks.
  };

  Share shares_[ThreadPool::kMaxThreads];
  int threads_;
  int64_t chunk_size_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

// Only the caller's thread can poll for Ctrl-C, so it goes on doing that while the others finish long items.
void WorkAndWatch(ThreadPool& pool, int threads, StopToken& stop, FunctionRef<void(int)> work) {
  std::atomic<int> working = 0;
  const uint32_t forks = os::ForkCount();
  pool.Run(threads, [&](int thread) {
    ++working;
    work(thread);
    --working;
    while (thread == 0 && working > 0 && !stop.Requested() && os::ForkCount() == forks) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  });
}

}  // namespace

void Context::ParallelFor(int64_t count, double cycles_per_item, FunctionRef<void(Chunk)> body) const {
  if (count <= 0) return;
  cycles_per_item = std::max(0.01, cycles_per_item);
  const double cycles = static_cast<double>(count) * cycles_per_item;
  const int available = pool_ != nullptr ? std::min(threads_, ThreadPool::kMaxThreads) : 1;
  const auto threads =
      static_cast<int>(std::min<double>(std::min<int64_t>(count, available), cycles / kLeastCyclesPerThread));
  const auto items_in = [&](double chunk_cycles) {
    return std::max<int64_t>(1, static_cast<int64_t>(chunk_cycles / cycles_per_item));
  };
  if (threads <= 1) {
    const int64_t step = items_in(kMostCyclesPerChunk);
    for (int64_t begin = 0; begin < count; begin += step) {
      if (begin > 0) CheckStop();
      body({begin, std::min(count, begin + step), 0});
    }
    return;
  }
  Shares shares(count, threads,
                items_in(std::clamp(cycles / (threads * kChunksPerThread), kLeastCyclesPerChunk, kMostCyclesPerChunk)));
  const auto work = [&, mode = SubnormalMode::Current()](int thread) {
    const SubnormalScope as_the_caller(mode);
    shares.Work(thread, body, *this);
  };
  if (stop_ != nullptr && cycles_per_item >= kCyclesOfLongItem) {
    WorkAndWatch(*pool_, threads, *stop_, work);
  } else {
    pool_->Run(threads, work);
  }
  shares.RethrowFailure();
}

Context Context::Noting(KernelNote& note) const {
  Context noting = *this;
  noting.note_ = &note;
  return noting;
}

void Context::CheckStop() const {
  if (stop_ != nullptr) stop_->ThrowIfRequested();
}

}  // namespace ortolan
