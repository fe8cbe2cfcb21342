#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/integer.h"
#include "base/memory/allocator.h"
#include "ortolan/function_ref.h"

namespace ortolan {

class LoopSimulator;
class StopToken;
class ThreadPool;

// A run of consecutive items of a parallel loop.
struct Chunk {
  int64_t begin;
  int64_t end;
  int thread;  // Below Context::threads(), and no other chunk of the loop has it at the same time.

  int64_t size() const { return end - begin; }
};

// What a step reports to the profiler: which kernel ran, and how much arithmetic it did.
struct KernelNote {
  const char* kernel = "";
  double operations = 0;
};

// The resources of a computation: threads, scratch memory, and the token by which the caller can stop it.
class Context {
 public:
  // One thread, the heap, and no way to stop.
  Context() = default;
  Context(ThreadPool* pool, int threads, StopToken* stop, Allocator& memory)
      : pool_(pool), threads_(threads), most_threads_(threads), stop_(stop), memory_(&memory) {}

  int threads() const { return threads_; }

  // Only the thread that was given this context may use the allocator, and not inside a parallel loop.
  Allocator& memory() const { return *memory_; }

  // The context for nested work in the body of a parallel loop: one thread, and memory from the heap.
  Context Serial() const { return {nullptr, 1, stop_, Heap()}; }

  // The same context, with as many of its original threads as are its share of the cores while other runs are in
  // progress. The executor takes one for each step, so threads() never changes under an operator.
  Context FairShare() const;

  // Covers items 0 to count - 1 with chunks. `cycles_per_item` is a rough cost, which decides whether threads pay and
  // how long a chunk is. Each thread starts on a contiguous share of its own, then helps with the others'. Rethrows
  // the body's exception, and throws between chunks if the caller asks to stop.
  void ParallelFor(int64_t count, double cycles_per_item, FunctionRef<void(Chunk)> body) const;

  // Throws if the caller has asked to stop. Call it in serial loops and items that may take long, from any thread.
  void CheckStop() const;

  // The same context, which also fills in `note`.
  Context Noting(KernelNote& note) const;
  // The same context, which divides work for the simulator's threads, and has it run the loops.
  Context Simulating(LoopSimulator& simulator) const;
  // Names the kernel that was chosen, with a literal, and counts the multiplications and additions that the
  // operator's definition asks for. Like memory(), only outside any parallel loop.
  void Note(const char* kernel, double operations) const {
    if (note_ != nullptr) *note_ = {kernel, note_->operations + operations};
  }

 private:
  ThreadPool* pool_ = nullptr;
  int threads_ = 1, most_threads_ = 1;
  StopToken* stop_ = nullptr;
  Allocator* memory_ = &Heap();
  KernelNote* note_ = nullptr;
  LoopSimulator* simulator_ = nullptr;
};

// Uninitialised memory for the length of a scope, in parts that share no cache line.
template <class T>
  requires std::is_trivially_copyable_v<T>
class Scratch {
 public:
  Scratch(const Context& context, int64_t count, int parts = 1)
      : memory_(context.memory()),
        part_bytes_(CheckedMultiply(CeilDivide(CheckedMultiply(count, sizeof(T)), kAlignment), kAlignment)),
        bytes_(CheckedMultiply(part_bytes_, parts)),
        block_(static_cast<std::byte*>(memory_.Allocate(BlockSize(bytes_)))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { memory_.Free(block_, bytes_); }

  T* data(int part = 0) const { return reinterpret_cast<T*>(block_ + part * part_bytes_); }

 private:
  Allocator& memory_;
  int64_t part_bytes_;
  int64_t bytes_;
  std::byte* block_;
};

}  // namespace ortolan
