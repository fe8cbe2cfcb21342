#pragma once

#include "onnx/model.h"
#include "onnx/wire.h"

namespace ortolan::onnx {

// Reads a ValueInfoProto.
Port ReadPort(Fields fields);

}  // namespace ortolan::onnx
