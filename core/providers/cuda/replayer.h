#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "providers/cuda/results.h"

namespace ortolan::cuda {

// Runs a region as a CUDA graph where it can. The kernels of a run, and their arguments, follow from the addresses and
// shapes of its tensors and from the values that the host reads. The second run in which all of those are the same is
// captured, and later ones are one launch. Any other run goes the usual way, so a graph never gives a stale answer.
class Replayer {
 public:
  using Queueing = FunctionRef<void(Stream& stream)>;

  explicit Replayer(Gpu& gpu) : gpu_(gpu) {}

  // `queue` puts the run's work on a stream, and delivers to `results`. Threads take turns.
  void Run(std::span<const Tensor> inputs, Results& results, Queueing queue);

 private:
  struct Seen {
    std::string inputs;
    std::vector<Tensor> outputs;  // The caller's, never read, or copies of those on the host.
    std::unique_ptr<Stream::Recording> recording;
  };

  void RunOnStream(std::span<const Tensor> inputs, Results& results, Queueing queue);
  void Record(Seen& seen, Queueing queue);

  Gpu& gpu_;
  std::mutex mutex_;
  bool records_ = true;
  std::list<Seen> seen_;  // The latest first.
  // The stream of the graphs alone, since they use its libraries' workspaces. It is destroyed first, and waits for
  // them.
  std::unique_ptr<Stream> stream_;
};

}  // namespace ortolan::cuda
