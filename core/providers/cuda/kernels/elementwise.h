#pragma once

#include "kernels/elementwise/scalar_op.h"
#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

// Computes y from a, b and c, element by element, over arrays of one shape and any strides.
struct MapProblem {
  static constexpr int kMostAxes = 6, kInputs = 3;

  enum Form : uint8_t {
    kPlain,         // function(a, b, c). With kIdentity, it copies a or converts it to another type.
    kActivatedSum,  // function(a + b + c), for an activation
    kGate,          // function(a) b, for an activation
  };

  struct Operand {
    void* data = nullptr;
    uint64_t bits = 0;  // Of every element, where there is no data.
    int64_t strides[kMostAxes] = {};
  };

  ScalarFunction function;
  Form form = kPlain;
  FaultSite division_by_zero;
  DataType from = DataType::kUnknown, to = DataType::kUnknown;
  // Innermost axis first. Where packed, that axis counts packs, along which a stride is kPack or 0.
  int rank = 0;
  int64_t sizes[kMostAxes] = {};
  bool packed = false;
  Operand inputs[kInputs], output;
};

cudaError_t Launch(const MapProblem& problem, cudaStream_t stream);

}  // namespace ortolan::cuda
