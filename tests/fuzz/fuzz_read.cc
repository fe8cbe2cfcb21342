// Any bytes are read as a model, or refused with an Error.

#include "base/error.h"
#include "onnx/reader.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    ortolan::Graph graph;
    ortolan::ReadModel({.bytes = {std::as_bytes(std::span(data, size))}}, graph, ortolan::Context());
  } catch (const ortolan::Error&) {
    return 0;
  }
  return 0;
}
