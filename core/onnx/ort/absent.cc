#include "base/absent.h"

#include "onnx/ort/ort_format.h"

namespace ortolan::onnx {

ModelProto ParseOrtModel(Stream& /*stream*/, TensorReader& /*tensors*/, const Context& /*context*/) {
  AbsentPart{"the reader of .ort files", "ORTOLAN_ORT_FORMAT"}.Refuse();
}

}  // namespace ortolan::onnx
