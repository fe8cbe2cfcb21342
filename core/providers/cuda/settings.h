#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "ortolan/provider.h"

namespace ortolan::cuda {

// What a session's options and the environment ask for. Their names and numbers are onnxruntime's.
struct Settings {
  enum class Lean : uint8_t { kNever, kByShape, kWherePossible };

  // Throws for a value that makes no sense.
  explicit Settings(const OrtolanSettings& given);

  bool simplify, fuse;
  bool tensor_float32;
  bool narrow_activations;
  bool cudnn;
  bool replays;
  cudaStream_t callers_stream;  // Null for none.
  bool flash;
  Lean lean;
  bool names_attention_kernels;
};

}  // namespace ortolan::cuda
