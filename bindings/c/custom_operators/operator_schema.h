#pragma once

// What an OrtCustomOp declares about its inputs and outputs.

#include <optional>
#include <span>
#include <string>

#include "c/table/abi.h"
#include "ortolan/custom.h"

namespace ortolan::capi {

// The first opset of its domain that the operator serves.
int SinceVersion(const OrtCustomOp& op);

// Nothing if the operator can run the node. An input whose type is not known yet fits.
std::optional<std::string> WhyUnfit(const OrtCustomOp& op, const NodeInfo& node);

// kUnknown if the operator takes any type there.
DataType InputTypeOf(const OrtCustomOp& op, size_t input);
// An output that may have any type has that of the first input that may have any. `inputs` are the inputs' types.
DataType OutputTypeOf(const OrtCustomOp& op, size_t output, std::span<const DataType> inputs);

}  // namespace ortolan::capi
