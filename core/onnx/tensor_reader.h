#pragma once

#include <string>

#include "onnx/external_data.h"
#include "onnx/wire.h"
#include "tensor/tensor.h"

namespace ortolan::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// `replacements` holds tensors to give, by name, in place of what the file has.
NamedTensor ReadTensor(Fields fields, ExternalData& external, const std::map<std::string, Tensor>& replacements = {});

// Gives the dense tensor that it stands for.
NamedTensor ReadSparseTensor(Fields fields, ExternalData& external);

}  // namespace ortolan::onnx
