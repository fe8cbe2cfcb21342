#pragma once

// What the rules for 8-bit graphs ask of QuantizeLinear and DequantizeLinear nodes.

#include <optional>

#include "graph/patch.h"
#include "kernels/elementwise/int8_elements.h"

namespace ortolan {

bool IsScalarOf(const Edge* edge, DataType type);

// Whether `x` is int8 or uint8 with one scale and one zero point. Either of those may be null.
bool IsPerTensorInt8(const Edge* x, const Edge* scale, const Edge* zero);

// The DequantizeLinear that makes float32 `reals` from such a tensor, or null.
Node* PerTensorSource(const Edge* reals);

// These three are only for constant parameters, with a scale in the range where dequantising and quantising again
// changes no value.
std::optional<QuantParams> QuantParamsOf(const Edge* integers, const Edge* scale, const Edge* zero);
std::optional<QuantParams> ParamsOfQuantize(const Node& node);
// Of the 8-bit tensor from which a DequantizeLinear makes float32 `reals`.
std::optional<QuantParams> ParamsBehind(const Edge* reals);

// That tensor, where there are such parameters.
inline Wire LevelsBehind(Patch& patch, const Edge* reals) { return patch.Use(reals->producer()->In(0)); }

// If a Relu or Clip makes `value`, the patch absorbs it and `value` becomes its input.
ScalarFunction SkipClamp(Patch& patch, Edge*& value);

}  // namespace ortolan
