#pragma once

#include <string>

#include "base/threads/context.h"
#include "onnx/external_data.h"
#include "onnx/wire.h"
#include "tensor/tensor.h"

namespace ortolan::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

class TensorReader {
 public:
  // Adds each file of external data that it opens to `files`.
  TensorReader(const ModelSource& source, std::vector<File::Stamp>& files, const Context& context)
      : source_(source), external_(source, files), context_(context) {}

  const ModelSource& source() const { return source_; }

  Tensor ReadAttribute(Fields fields) { return Read(fields, false).tensor; }
  // The source may have one to give in its place, or ask for it to be mapped. A mapped one may be misaligned.
  NamedTensor ReadInitializer(Fields fields) { return Read(fields, true); }
  // Gives the dense tensor that it stands for.
  NamedTensor ReadSparse(Fields fields);

 private:
  NamedTensor Read(Fields fields, bool is_initializer);

  const ModelSource& source_;
  ExternalData external_;
  const Context& context_;
};

}  // namespace ortolan::onnx
