#include "onnx/type_reader.h"

#include "base/error.h"
#include "onnx/proto.h"
#include "onnx/sparse/sparse.h"

namespace ortolan::onnx {
namespace {

DeclaredType ReadType(Fields fields, int depth);

DeclaredType::Axis ReadAxis(Fields fields) {
  DeclaredType::Axis axis;
  while (fields.Next()) {
    // Some exporters write -1 for a free axis.
    if (fields.number() == 1 && fields.Int() >= 0) axis.size = fields.Int();
    if (fields.number() == 2) axis.name = fields.String();
    if (fields.number() == 3) axis.denotation = fields.String();
  }
  return axis;
}

std::vector<DeclaredType::Axis> ReadShape(Fields fields) {
  std::vector<DeclaredType::Axis> axes;
  while (fields.Next()) {
    if (fields.number() == 1) axes.push_back(ReadAxis(fields.Message()));
    Require(axes.size() <= kMaxRank, "its rank exceeds the limit of {}", kMaxRank);
  }
  return axes;
}

DeclaredType ReadTensorType(DeclaredType::Kind kind, Fields fields) {
  if (kind == DeclaredType::kSparseTensor) RequireSparseTensors();
  DeclaredType type{kind};
  while (fields.Next()) {
    if (fields.number() == 1 && fields.Int() != 0) type.element = ToDataType(fields.Int());
    if (fields.number() == 2) type.shape = ReadShape(fields.Message());
  }
  return type;
}

DeclaredType ReadContainerType(DeclaredType::Kind kind, Fields fields, int depth) {
  const bool is_map = kind == DeclaredType::kMap;
  DeclaredType type{kind}, inner;
  while (fields.Next()) {
    if (is_map && fields.number() == 1) type.element = ToDataType(fields.Int());
    if (fields.number() == (is_map ? 2 : 1)) inner = ReadType(fields.Message(), depth + 1);
  }
  type.inner = std::make_shared<DeclaredType>(std::move(inner));
  return type;
}

DeclaredType ReadType(Fields fields, int depth) {
  Require(depth <= kMaxNesting, "its type is nested deeper than the limit of {}", kMaxNesting);
  DeclaredType type;
  while (fields.Next()) {
    switch (fields.number()) {
      case 1: type = ReadTensorType(DeclaredType::kTensor, fields.Message()); break;
      case 4: type = ReadContainerType(DeclaredType::kSequence, fields.Message(), depth); break;
      case 5: type = ReadContainerType(DeclaredType::kMap, fields.Message(), depth); break;
      case 8: type = ReadTensorType(DeclaredType::kSparseTensor, fields.Message()); break;
      case 9: type = ReadContainerType(DeclaredType::kOptional, fields.Message(), depth); break;
      default: break;
    }
  }
  return type;
}

}  // namespace

Port ReadPort(Fields fields) {
  Port port;
  try {
    while (fields.Next()) {
      if (fields.number() == 1) port.name = fields.String();
      if (fields.number() == 2) port.type = ReadType(fields.Message(), 0);
    }
  } catch (...) {
    RethrowWithContext(Format("value {}", Quoted{port.name}));
  }
  return port;
}

}  // namespace ortolan::onnx
