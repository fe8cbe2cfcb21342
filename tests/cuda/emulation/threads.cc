// A block's threads, as fibers. Each runs until it must wait, so a missing barrier always shows.

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <memory>
#include <vector>

#include "device.h"
#include "machine.h"
#include "providers/cuda/kernels/common.cuh"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace ortolan::cuda {
Pack<unsigned char, 16> shared_memory[emulation::kMostShared / 16];
}

namespace emulation {
namespace {

constexpr size_t kStackBytes = size_t{128} << 10;

struct Fiber {
  ucontext_t context;
  std::unique_ptr<char[]> stack;
  unsigned thread = 0;
};

struct Barrier {
  std::vector<Fiber*> waiting;
  unsigned passages = 0;
};

// A thread can be one meeting ahead of another, and no more, so two of each result are enough.
struct Warp {
  Barrier barrier;
  OfWarp words[2];
};

// ASan's own swapcontext forgets the red zones of both stacks.
[[gnu::noinline]] void Switch(ucontext_t& from, const ucontext_t& to) {
  volatile bool resumed = false;
  getcontext(&from);
  if (resumed) return;
  resumed = true;
  setcontext(&to);
}

[[gnu::noinline]] void Prepare(Fiber& fiber, void (*body)()) {
  getcontext(&fiber.context);
  fiber.context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
  makecontext(&fiber.context, body, 0);
}

class Scheduler {
 public:
  void RunBlock(const std::function<void()>& thread, bool backwards) {
    thread_ = &thread;
    backwards_ = backwards;
    started_ = finished_ = 0;
    Resume(main_);
    if (finished_ != blockDim.x) Abort("some threads wait at a barrier that the others never reach");
  }

  bool MeetBlock(bool vote) {
    const unsigned turn = block_.passages % 2;
    votes_[turn] = vote || (!block_.waiting.empty() && votes_[turn]);
    Wait(block_, blockDim.x);
    return votes_[turn];
  }

  const OfWarp& MeetWarp(const Words& mine) {
    Warp& warp = warps_[threadIdx.x / kWarp];
    OfWarp& words = warp.words[warp.barrier.passages % 2];
    words[threadIdx.x % kWarp] = mine;
    Wait(warp.barrier, kWarp);
    return words;
  }

  // It is never destroyed, since no order at exit would be safe.
  static Scheduler& Get() {
    static auto* const scheduler = new Scheduler;
    return *scheduler;
  }

 private:
  // A fiber goes on to the next thread when one ends, so threads that never wait need only one.
  static void Work() {
    for (Scheduler& self = Get();;) {
      while (self.started_ < blockDim.x) {
        const unsigned number = self.started_++;
        threadIdx.x = self.current_->thread = self.backwards_ ? blockDim.x - 1 - number : number;
        (*self.thread_)();
        ++self.finished_;
      }
      self.idle_.push_back(self.current_);
      self.Resume(*self.current_);
    }
  }

  Fiber* Idle() {
    if (!idle_.empty()) {
      Fiber* fiber = idle_.back();
      idle_.pop_back();
      return fiber;
    }
    auto* fiber = new Fiber{{}, std::make_unique_for_overwrite<char[]>(kStackBytes)};
    Prepare(*fiber, Work);
    return fiber;
  }

  // The latest to become ready goes first, which lets one warp get as far ahead of the others as it may.
  void Resume(Fiber& from) {
    if (ready_.empty()) {
      current_ = started_ < blockDim.x ? Idle() : &main_;
    } else {
      current_ = ready_.back();
      ready_.pop_back();
    }
    threadIdx.x = current_->thread;
    Switch(from.context, current_->context);
  }

  void Wait(Barrier& barrier, size_t threads) {
    if (barrier.waiting.size() + 1 < threads) {
      barrier.waiting.push_back(current_);
      return Resume(*current_);
    }
    ready_.insert(ready_.end(), barrier.waiting.begin(), barrier.waiting.end());
    barrier.waiting.clear();
    ++barrier.passages;
  }

  const std::function<void()>* thread_ = nullptr;
  bool backwards_ = false;
  unsigned started_ = 0, finished_ = 0;
  Fiber main_;
  Fiber* current_ = nullptr;
  std::vector<Fiber*> ready_, idle_;
  Barrier block_;
  bool votes_[2] = {};
  Warp warps_[kMostThreads / kWarp];
};

}  // namespace

bool MeetBlock(bool vote) { return Scheduler::Get().MeetBlock(vote); }

const OfWarp& MeetWarp(unsigned mask, const Words& mine) {
  if (mask != 0xFFFFFFFF) Abort("only whole warps are emulated");
  return Scheduler::Get().MeetWarp(mine);
}

void RunGrid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  auto* const shared = reinterpret_cast<unsigned char*>(ortolan::cuda::shared_memory);
  gridDim = grid;
  blockDim = block;
  ASAN_POISON_MEMORY_REGION(shared + shared_bytes, kMostShared - shared_bytes);
  // Blocks, like threads, come in no promised order: here the even ones upwards, then the odd ones downwards.
  const unsigned evens = (grid.x + 1) / 2;
  for (unsigned turn = 0; turn < grid.x; ++turn) {
    blockIdx.x = turn < evens ? 2 * turn : 2 * (grid.x - turn) - 1;
    std::memset(shared, 0xFF, shared_bytes);  // NaN, in either width.
    Scheduler::Get().RunBlock(thread, turn % 2 == 1);
  }
  ASAN_UNPOISON_MEMORY_REGION(shared, kMostShared);
}

}  // namespace emulation
