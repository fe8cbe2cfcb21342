// The runtime's calls for streams and graphs. Work is done as late as CUDA's rules allow.

#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "machine.h"

using Work = std::vector<std::function<void()>>;

struct CUstream_st {
  int device;
  bool blocking;  // Whether it waits for the default stream.
  Work work;
  std::unique_ptr<Work> captured;
};

struct CUgraph_st {
  Work work;
};

struct CUgraphExec_st {
  Work work;
};

namespace emulation {
namespace {

struct Streams {
  CUstream_st defaults[kDevices] = {{0}, {1}};
  std::set<cudaStream_t> made;
};

Streams& AllStreams() {
  static auto* const streams = new Streams;
  return *streams;
}

cudaStream_t Resolved(cudaStream_t stream) {
  if (stream == nullptr) Abort("no stream was named");
  if (CurrentDevice() < 0) Abort("a stream was used without a context");
  return stream == cudaStreamLegacy ? &AllStreams().defaults[CurrentDevice()] : stream;
}

void Drain(cudaStream_t stream) {
  if (stream->blocking) Drain(&AllStreams().defaults[stream->device]);
  if (stream->work.empty()) return;
  Expose(true);
  for (const std::function<void()>& work : std::exchange(stream->work, {})) work();
  Expose(false);
}

}  // namespace

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(Mutex());
  stream = Resolved(stream);
  if (stream->device != CurrentDevice()) return cudaErrorInvalidResourceHandle;
  (stream->captured != nullptr ? *stream->captured : stream->work).push_back(std::move(work));
  return cudaSuccess;
}

void RequireUncaptured(cudaStream_t stream) {
  const std::scoped_lock lock(Mutex());
  if (Resolved(stream)->captured != nullptr) Abort("a stream that is being captured was awaited, or got memory");
}

}  // namespace emulation

using namespace emulation;

extern "C" {

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const std::scoped_lock lock(Mutex());
  if (Sabotaged("cudaStreamCreateWithFlags")) return cudaErrorMemoryAllocation;
  AllStreams().made.insert(*stream = new CUstream_st{CurrentDevice(), flags != cudaStreamNonBlocking});
  Count("streams");
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::scoped_lock lock(Mutex());
  RequireUncaptured(stream);
  Drain(Resolved(stream));
  return Sabotaged("cudaStreamSynchronize") ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const std::scoped_lock lock(Mutex());
  Drain(Resolved(cudaStreamLegacy));
  for (cudaStream_t stream : AllStreams().made) {
    if (stream->device != CurrentDevice()) continue;
    RequireUncaptured(stream);
    Drain(stream);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(Mutex());
  Drain(stream);
  AllStreams().made.erase(stream);
  delete stream;
  Count("streams", -1);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const std::scoped_lock lock(Mutex());
  if (stream->blocking) Abort("capturing a blocking stream takes the default stream from the rest of the process");
  if (mode != cudaStreamCaptureModeRelaxed) Abort("only the relaxed mode of capture is emulated");
  if (Sabotaged("cudaStreamBeginCapture")) return cudaErrorIllegalState;
  stream->captured = std::make_unique<Work>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::scoped_lock lock(Mutex());
  const std::unique_ptr<Work> work = std::move(stream->captured);
  *graph = Sabotaged("cudaStreamEndCapture") ? nullptr : new CUgraph_st{std::move(*work)};
  return *graph != nullptr ? cudaSuccess : cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long /*flags*/) {
  if (Sabotaged("cudaGraphInstantiate")) return cudaErrorMemoryAllocation;
  *made = new CUgraphExec_st{graph->work};
  Count("graphs");
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  if (Sabotaged("cudaGraphLaunch")) return cudaErrorLaunchFailure;
  return Enqueue(stream, [all = graph->work] {
    for (const std::function<void()>& work : all) work();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  Count("graphs", -1);
  return cudaSuccess;
}

}  // extern "C"
