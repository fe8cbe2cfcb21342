#pragma once

#include <vector>

#include "c/custom_operators/kernel.h"

namespace ortolan::capi {

// One run of a custom operator. It owns the values that the kernel gets.
struct OrtKernelContext {
  // Throws if an input has a type that the operator does not take.
  OrtKernelContext(const OrtKernelInfo& node_info, KernelCall& node_call);

  // Call it when the kernel has succeeded.
  void Finish() const;

  const OrtKernelInfo& info;
  KernelCall& call;
  std::vector<OrtValue> inputs, outputs;
  std::vector<DataType> input_types;
};

}  // namespace ortolan::capi
