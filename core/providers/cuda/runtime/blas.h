#pragma once

#include <string_view>

#include "providers/cuda/runtime/blas_interface.h"

namespace ortolan::cuda {

// The functions of cuBLAS.
struct Blas {
  // Throws, saying what to install.
  Blas();

  void Check(blas::Status status, std::string_view doing) const;

  blas::Create* create;
  blas::Destroy* destroy;
  blas::SetStream* set_stream;
  blas::SetMathMode* set_math_mode;
  blas::GetStatusName* status_name;
  blas::GemmStridedBatchedEx* multiply;
};

}  // namespace ortolan::cuda
