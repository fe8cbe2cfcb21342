// Any bytes are read as a model in the .ort format, or refused with an Error.

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "onnx/reader.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // With its signature restored, no mutation is spent on the reader of ONNX.
  std::vector<uint8_t> bytes(data, data + size);
  constexpr uint8_t kSignature[] = {0, 0, 'O', 'R', 'T', 'M'};
  if (size < 2 + sizeof(kSignature)) return -1;
  std::ranges::copy(kSignature, bytes.begin() + 2);
  try {
    ortolan::Graph graph;
    ortolan::ReadModel({.bytes = {std::as_bytes(std::span(bytes))}, .read_inner_values = size % 8 == 0}, graph,
                       ortolan::Context());
  } catch (const ortolan::Error&) {
    return 0;
  }
  return 0;
}
