#include "providers/cuda/runtime/stream.h"

#include "base/error.h"
#include "base/log.h"

namespace ortolan::cuda {

Stream::Stream(Gpu& gpu)
    : gpu_(gpu), queue_(gpu, gpu.pool()), arena_(queue_), fault_(DataType::kUint8, {sizeof(Fault)}, queue_) {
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

FaultSite Stream::Watch(Complaint complaint) {
  complaints_.push_back(complaint);
  return {reinterpret_cast<Fault*>(fault_.raw()), static_cast<int>(complaints_.size())};
}

Tensor Stream::Upload(const Tensor& tensor, Allocator& memory) {
  Tensor copy(tensor.type(), tensor.shape(), memory);
  if (copy.size() == 0) return copy;
  in_transit_.push_back(tensor);
  Check(cudaMemcpyAsync(copy.raw(), tensor.raw(), tensor.bytes(), cudaMemcpyHostToDevice, get()), "copy to the device");
  return copy;
}

Tensor Stream::Download(const Tensor& tensor) {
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

}  // namespace ortolan::cuda
