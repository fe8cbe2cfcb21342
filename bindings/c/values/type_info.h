#pragma once

#include <span>
#include <string>
#include <vector>

#include "c/table/abi.h"
#include "ortolan/model.h"

namespace ortolan::capi {

// Throws unless the C API has such a type. kUndefined is kUnknown.
DataType FromC(ONNXTensorElementDataType type);
ONNXTensorElementDataType ToC(DataType type);

struct OrtTensorTypeAndShapeInfo {
  OrtTensorTypeAndShapeInfo() = default;
  OrtTensorTypeAndShapeInfo(DataType element, std::span<const int64_t> shape);
  explicit OrtTensorTypeAndShapeInfo(const DeclaredType& declared);

  DeclaredType ToDeclared() const;

  DataType type = DataType::kUnknown;
  bool has_shape = false;
  std::vector<int64_t> sizes;      // -1 for a free axis.
  std::vector<std::string> names;  // As many as there are sizes.
};

// The three views of a type that holds another.
struct OrtMapTypeInfo {
  const DeclaredType& type;
};
struct OrtSequenceTypeInfo {
  const DeclaredType& type;
};
struct OrtOptionalTypeInfo {
  const DeclaredType& type;
};

// The CastTypeInfoTo functions give pointers to its members.
struct OrtTypeInfo {
  explicit OrtTypeInfo(DeclaredType declared);
  OrtTypeInfo(const OrtTypeInfo&) = delete;
  OrtTypeInfo& operator=(const OrtTypeInfo&) = delete;

  const DeclaredType type;
  const OrtTensorTypeAndShapeInfo tensor{type};
  const OrtMapTypeInfo map{type};
  const OrtSequenceTypeInfo sequence{type};
  const OrtOptionalTypeInfo optional{type};
};

}  // namespace ortolan::capi
