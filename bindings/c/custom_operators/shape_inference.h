#pragma once

#include <span>
#include <vector>

#include "c/custom_operators/kernel.h"
#include "c/values/type_info.h"

namespace ortolan::capi {

struct OrtShapeInferContext {
  const OrtKernelInfo& info;
  mutable std::vector<OrtTensorTypeAndShapeInfo> inputs;
  mutable std::vector<DeclaredType> outputs;
};

// The element types that the operator declares, with the shapes that its shape function gives, if it has one.
std::vector<DeclaredType> InferOutputs(const OrtKernelInfo& info, std::span<const DeclaredType> inputs);

}  // namespace ortolan::capi
