#include "base/absent.h"

#include "onnx/sparse/sparse.h"

namespace ortolan::onnx {
namespace {

constexpr AbsentPart kSparseTensors{"sparse tensors", "ORTOLAN_SPARSE_TENSORS"};

}  // namespace

void RequireSparseTensors() { kSparseTensors.Refuse(); }

Tensor Scatter(const Tensor& /*values*/, const Tensor& /*indices*/, const Shape& /*shape*/, WeightLoader* /*loader*/) {
  kSparseTensors.Refuse();
}

}  // namespace ortolan::onnx
