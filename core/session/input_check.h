#pragma once

#include <span>

#include "onnx/model.h"
#include "tensor/value.h"

namespace ortolan {

// Fills in the initial values of inputs that are left out, and throws unless every value is as the model declares it.
void CompleteInputs(std::span<const Port> ports, std::span<Value> values);

}  // namespace ortolan
