#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/threads/context.h"
#include "graph/weight_loader.h"
#include "onnx/external_data.h"
#include "onnx/wire.h"
#include "tensor/tensor.h"

namespace ortolan::onnx {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// A tensor as a file describes it. Its elements are in `raw`, in one of the lists, or in another file.
struct TensorProto {
  struct Raw {
    Extent extent;
    uint64_t size = 0;
    bool is_list = false;  // Whether these are the bytes of an IntegerList.
  };

  std::string name;
  std::vector<int64_t> dims;
  int64_t type = 0;
  std::optional<Raw> raw;
  std::vector<int64_t> integers;
  std::vector<float> floats;
  std::vector<double> doubles;
  std::vector<std::string> strings;
  bool is_external = false;
  ExternalData::Place place;
};

TensorProto ParseTensor(Fields fields);

// Checks the sizes of tensors against their data, and reads the elements.
class TensorReader {
 public:
  // Adds each file of external data that it opens to `files`. `loader` may be null.
  TensorReader(const ModelSource& source, std::vector<File::Stamp>& files, const Context& context, WeightLoader* loader)
      : source_(source), external_(source, files), context_(context), loader_(loader) {}

  const ModelSource& source() const { return source_; }
  bool defers() const { return loader_ != nullptr; }

  Tensor ReadAttribute(TensorProto proto) { return Read(std::move(proto), false).tensor; }
  // The ModelSource may replace an initializer, or ask for it to be mapped. A mapped tensor may be misaligned.
  NamedTensor ReadInitializer(TensorProto proto) { return Read(std::move(proto), true); }
  // Reads a SparseTensorProto as a dense tensor.
  NamedTensor ReadSparse(Fields fields);
  // The dense tensor that a sparse one stands for. `indices` may be no tensor if there are no values.
  NamedTensor Densify(const NamedTensor& values, Tensor indices, std::span<const int64_t> dims);

 private:
  NamedTensor Read(TensorProto proto, bool is_initializer);

  const ModelSource& source_;
  ExternalData external_;
  const Context& context_;
  WeightLoader* loader_;
};

}  // namespace ortolan::onnx
