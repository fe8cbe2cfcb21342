#pragma once

#include "base/threads/context.h"
#include "tensor/convert.h"
#include "tensor/tensor.h"

namespace ortolan {

// Cast's conversions from and to strings, between dense tensors of one size.
void ParseNumbers(const Context& context, const Tensor& texts, Tensor numbers, Rounding rounding);
void PrintNumbers(const Context& context, const Tensor& numbers, Tensor texts);

}  // namespace ortolan
