#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/format.h"
#include "ortolan/function_ref.h"
#include "providers/cuda/kernels/problems.h"
#include "providers/cuda/runtime/captured_memory.h"
#include "providers/cuda/runtime/dnn.h"
#include "providers/cuda/runtime/gpu.h"
#include "runtime/arena.h"

namespace ortolan::cuda {

// The stream and memory of one run. Work is only queued, and nothing waits for it before Finish.
class Stream {
 public:
  // What to throw if a kernel reports a fault. The texts last as long as the run.
  struct Complaint {
    using Refusal = void (*)(const Fault& fault, Quoted input);

    std::string_view node;
    Quoted input;
    Refusal refuse;
  };

  // Lean Attention's last division of work, cached because the next layer will need the same.
  struct Division {
    int64_t tasks = 0, tiles = 0, workers = 0, slots = 0;
    Tensor parts, first_parts, arrivals;
  };

  // Some work as a CUDA graph, for the stream that captured it.
  struct Recording {
    explicit Recording(const Gpu& gpu) : memory(gpu) {}

    CapturedMemory memory;
    std::unique_ptr<CUgraphExec_st, Destroyer<cudaGraphExecDestroy>> graph;
    std::vector<Complaint> complaints;
  };

  explicit Stream(Gpu& gpu);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  // Waits, so that no kernel outlives the memory of a run that failed.
  ~Stream();

  Gpu& gpu() const { return gpu_; }
  cudaStream_t get() const { return queue_.get(); }
  blas::Handle blas();
  // Null where cuDNN is not installed.
  DnnStream* dnn();
  // For the values of a run.
  Allocator& arena() { return recording_ != nullptr ? static_cast<Allocator&>(recording_->memory) : arena_; }
  // For memory that outlives a run.
  Allocator& lasting_memory() { return queue_; }
  Division& division() { return division_; }

  template <class Problem>
  void Start(const Problem& problem) {
    Check(Launch(problem, get()), "start a kernel");
  }

  FaultSite Watch(Complaint complaint);

  // Both take dense tensors. The second waits for all work so far.
  Tensor Upload(const Tensor& tensor, Allocator& memory);
  Tensor Download(const Tensor& tensor);
  int64_t downloads() const { return downloads_; }

  // Waits for all work so far, and throws if a kernel has reported a fault.
  void Finish();
  // Between runs: fits the arena to what they have needed.
  void Settle() { arena_.Settle(); }

  // Captures what `work` queues, and does none of it. It must not wait, and must free what it takes from the arena.
  void Record(Recording& recording, FunctionRef<void()> work);
  void Replay(const Recording& recording);

 private:
  Gpu& gpu_;
  Queue queue_;
  Arena arena_;
  blas::Handle blas_ = nullptr;
  std::optional<DnnStream> dnn_;
  Division division_;
  Recording* recording_ = nullptr;
  int64_t downloads_ = 0;
  Tensor fault_;
  Fault reported_{};
  std::vector<Complaint> complaints_;
  std::vector<Tensor> in_transit_;  // On the host, and not to be freed before their copies are done.
};

}  // namespace ortolan::cuda
