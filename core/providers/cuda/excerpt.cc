#include "providers/cuda/excerpt.h"

#include "onnx/reader.h"

namespace ortolan::cuda {

Tensor Borrowed(const OrtolanTensor& tensor, const Device* device) {
  return Tensor::Borrow(ToDataType(tensor.type), Shape(tensor.shape, tensor.shape + tensor.rank), tensor.data, nullptr,
                        device);
}

int64_t ReadExcerpt(const OrtolanGraph& excerpt, Graph& graph) {
  ModelSource source{.bytes = {{static_cast<const std::byte*>(excerpt.onnx), excerpt.onnx_size}},
                     .copy_initializers = false};
  size_t bytes = excerpt.onnx_size;
  for (const OrtolanWeight& weight : std::span(excerpt.weights, excerpt.weight_count)) {
    bytes += (source.initializers[weight.name] = Borrowed(weight.tensor, nullptr)).bytes();
  }
  ReadModel(source, graph, Context());
  return static_cast<int64_t>(bytes);
}

}  // namespace ortolan::cuda
