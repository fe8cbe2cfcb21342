#pragma once

#include "kernels/elementwise/activation.h"
#include "providers/cuda/kernels/problems.h"

namespace ortolan::cuda {

// y = function(a, b, c) over arrays of one shape and any strides.
struct MapProblem {
  static constexpr int kMostAxes = 6, kInputs = 3;

  enum Function : uint8_t {
    kConvert,  // a, as another type or as the same.
    kSelect,   // c ? a : b
    kFinish,   // activation(a + b + c)
    kGate,     // activation(a) b
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kPower,
    kMax,
    kMin,
    kAbs,
    kSign,
    kFloor,
    kCeiling,
    kRound,
    kLog1p,
    kExpm1,
    kTruncatedRemainder,  // With the sign of a.
    kFlooredRemainder,    // With the sign of b.
    kLeak,                // a < 0 ? a b : a
    kEqual,
    kNotEqual,
    kLess,
    kLessOrEqual,
  };

  static constexpr bool Compares(Function function) { return function >= kEqual; }

  struct Operand {
    void* data = nullptr;
    uint64_t bits = 0;  // Of every element, where there is no data.
    int64_t strides[kMostAxes] = {};
  };

  Function function = kConvert;
  Activation activation;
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
