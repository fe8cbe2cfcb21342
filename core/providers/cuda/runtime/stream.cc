#include "providers/cuda/runtime/stream.h"

#include "base/error.h"
#include "base/log.h"

namespace ortolan::cuda {

Stream::Stream(Gpu& gpu)
    : gpu_(gpu),
      // While a blocking stream is captured, nobody in the process may use the default one.
      queue_(gpu, gpu.pool(), cudaStreamNonBlocking),
      arena_(queue_),
      fault_(DataType::kUint8, {sizeof(Fault)}, queue_) {
  Check(cudaMemsetAsync(fault_.raw(), 0, sizeof(Fault), get()), "clear memory");
}

Stream::~Stream() {
  division_ = {};
  fault_ = {};
  arena_.Clear();
  Warn(cudaStreamSynchronize(get()), "finish its work");
  if (blas_ != nullptr && gpu_.blas().destroy(blas_) != blas::kSuccess) {
    Logger(Severity::kWarning).Log(Severity::kWarning, "cuBLAS failed to release its memory");
  }
}

blas::Handle Stream::blas() {
  if (blas_ != nullptr) return blas_;
  const Blas& library = gpu_.blas();
  blas::Handle made = nullptr;
  library.Check(library.create(&made), "start");
  blas_ = made;
  library.Check(library.set_stream(blas_, get()), "take a stream");
  library.Check(library.set_math_mode(blas_, blas::kNoNarrowReductions), "keep its sums in float32");
  return blas_;
}

DnnStream* Stream::dnn() {
  const Dnn* const library = Dnn::IfInstalled();
  if (library == nullptr) return nullptr;
  return dnn_ ? &*dnn_ : &dnn_.emplace(*library, get());
}

FaultSite Stream::Watch(Complaint complaint) {
  complaints_.push_back(complaint);
  return {reinterpret_cast<Fault*>(fault_.raw()), static_cast<int>(complaints_.size())};
}

Tensor Stream::Upload(const Tensor& tensor, Allocator& memory) {
  if (recording_ != nullptr) return recording_->memory.Constant(tensor);
  Tensor copy(tensor.type(), tensor.shape(), memory);
  if (copy.size() == 0) return copy;
  in_transit_.push_back(tensor);
  Check(cudaMemcpyAsync(copy.raw(), tensor.raw(), tensor.bytes(), cudaMemcpyHostToDevice, get()), "copy to the device");
  return copy;
}

Tensor Stream::Download(const Tensor& tensor) {
  ++downloads_;
  Tensor copy(tensor.type(), tensor.shape());
  if (copy.size() == 0) return copy;
  in_transit_.push_back(copy);
  Check(cudaMemcpyAsync(copy.raw(), tensor.raw(), tensor.bytes(), cudaMemcpyDeviceToHost, get()), "copy to the host");
  Finish();
  return copy;
}

void Stream::Finish() {
  if (!complaints_.empty()) {
    Check(cudaMemcpyAsync(&reported_, fault_.raw(), sizeof(Fault), cudaMemcpyDeviceToHost, get()), "copy to the host");
  }
  queue_.Wait();
  in_transit_.clear();
  if (reported_.site != 0) {
    const Complaint& complaint = complaints_.at(reported_.site - 1);
    try {
      complaint.refuse(reported_, complaint.input);
    } catch (...) {
      RethrowWithContext(complaint.node);
    }
  }
  complaints_.clear();
}

void Stream::Record(Recording& recording, FunctionRef<void()> work) {
  const std::scoped_lock lock(gpu_.capture_mutex());
  // In this mode the thread may still allocate and copy on other streams.
  Check(cudaStreamBeginCapture(get(), cudaStreamCaptureModeRelaxed), "start a graph");
  recording_ = &recording;
  // The graph needs a division of its own, since the stream's is replaced when sizes change.
  Division usual = std::exchange(division_, {});
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  division_ = std::move(usual);
  recording_ = nullptr;
  recording.complaints = std::exchange(complaints_, {});
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(get(), &captured);
  const std::unique_ptr<CUgraph_st, Destroyer<cudaGraphDestroy>> graph(captured);
  if (failure) std::rethrow_exception(failure);
  Check(ended, "end a graph");
  cudaGraphExec_t made = nullptr;
  Check(cudaGraphInstantiate(&made, captured, 0), "prepare a graph");
  recording.graph.reset(made);
}

void Stream::Replay(const Recording& recording) {
  Check(cudaGraphLaunch(recording.graph.get(), get()), "start a graph");
  complaints_ = recording.complaints;
}

}  // namespace ortolan::cuda
