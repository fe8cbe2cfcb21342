#pragma once

// Padding as copies between views, which any provider can make.

#include "base/format.h"
#include "graph/attributes.h"
#include "ortolan/function_ref.h"
#include "tensor/tensor.h"

namespace ortolan {

enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };

// It broadcasts `from`.
using TensorCopier = FunctionRef<void(const Tensor& from, const Tensor& to)>;

PadMode PadModeOf(const Attributes& attributes);

// How far the inputs of Pad move its data along each axis. `axes` may be no tensor.
Shape PadShifts(int64_t rank, const Tensor& pads, const Tensor& axes);

// Fills `y` from `x`, moved by `shifts`. What falls outside is cut off. `value` goes to `copy` as it is.
void PadInto(TensorCopier copy, const Tensor& x, Quoted name, const Shape& shifts, PadMode mode, const Tensor& value,
             const Tensor& y);

}  // namespace ortolan
