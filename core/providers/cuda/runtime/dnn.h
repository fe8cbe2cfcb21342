#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/memory/allocator.h"
#include "ops/nn/sliding.h"
#include "providers/cuda/runtime/dnn_interface.h"
#include "tensor/tensor.h"

namespace ortolan::cuda {

// The functions of cuDNN.
struct Dnn {
  // Loads it the first time. Null where it is not installed for this version of CUDA.
  static const Dnn* IfInstalled();

  void Check(dnn::Status status, std::string_view doing) const;

  dnn::GetErrorString* error_string;
  dnn::Create<dnn::Handle>* create;
  dnn::Destroy<dnn::Handle>* destroy;
  dnn::SetStream* set_stream;
  dnn::Create<dnn::Images>* create_images;
  dnn::Destroy<dnn::Images>* destroy_images;
  dnn::SetImages* set_images;
  dnn::Create<dnn::Filter>* create_filter;
  dnn::Destroy<dnn::Filter>* destroy_filter;
  dnn::SetFilter* set_filter;
  dnn::Create<dnn::Window>* create_window;
  dnn::Destroy<dnn::Window>* destroy_window;
  dnn::SetWindow* set_window;
  dnn::SetGroups* set_groups;
  dnn::SetMath* set_math;
  dnn::GetWorkspaceSize* workspace_size;
  dnn::Convolve* convolve;
};

// The tensors are dense with their channels last, and of one type.
struct DnnConvolution {
  Tensor x, weights, y;
  WindowAxes axes;
  bool tensor_cores;
};

// cuDNN on one stream, with the plans of the convolutions that it has met.
class DnnStream {
 public:
  DnnStream(const Dnn& library, cudaStream_t stream);

  // Returns false, having done nothing, where cuDNN does not take those sizes.
  bool Convolve(const DnnConvolution& convolution, Allocator& memory);

 private:
  template <class Pointer>
  using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, dnn::Destroy<Pointer>*>;

  struct Plan {
    Owned<dnn::Images> x, y;
    Owned<dnn::Filter> weights;
    Owned<dnn::Window> window;
    size_t workspace_bytes = 0;
  };

  template <class Pointer>
  Owned<Pointer> Make(dnn::Create<Pointer>* create, dnn::Destroy<Pointer>* destroy) const;
  std::optional<Plan> MakePlan(const DnnConvolution& convolution) const;

  const Dnn& library_;
  Owned<dnn::Handle> handle_;
  std::map<std::vector<int64_t>, std::optional<Plan>> plans_;
};

}  // namespace ortolan::cuda
