#include "c/values/type_info.h"

#include <algorithm>
#include <utility>

#include "c/table/arguments.h"
#include "c/table/entries.h"

namespace ortolan::capi {
namespace {

// The types that the C API numbers differently from ONNX.
constexpr std::pair<DataType, ONNXTensorElementDataType> kRenumbered[] = {
    {DataType::kUint2, ONNXTensorElementDataType::kUint2},
    {DataType::kInt2, ONNXTensorElementDataType::kInt2},
    {DataType::kFloat8E8M0, ONNXTensorElementDataType::kFloat8E8M0},
};

}  // namespace

DataType FromC(ONNXTensorElementDataType type) {
  for (const auto& [ours, theirs] : kRenumbered) {
    if (theirs == type) return ours;
  }
  if (type < ONNXTensorElementDataType::kUndefined || type > ONNXTensorElementDataType::kFloat8E8M0) {
    Refuse("there is no element type " + std::to_string(static_cast<int>(type)));
  }
  return static_cast<DataType>(type);
}

ONNXTensorElementDataType ToC(DataType type) {
  for (const auto& [ours, theirs] : kRenumbered) {
    if (ours == type) return theirs;
  }
  return static_cast<ONNXTensorElementDataType>(type);
}

OrtTensorTypeAndShapeInfo::OrtTensorTypeAndShapeInfo(DataType element, std::span<const int64_t> shape)
    : type(element), has_shape(true), sizes(shape.begin(), shape.end()), names(shape.size()) {}

OrtTensorTypeAndShapeInfo::OrtTensorTypeAndShapeInfo(const DeclaredType& declared)
    : type(declared.element), has_shape(declared.shape.has_value()) {
  if (!has_shape) return;
  for (const DeclaredType::Axis& axis : *declared.shape) {
    sizes.push_back(axis.size.value_or(-1));
    names.push_back(axis.name);
  }
}

DeclaredType OrtTensorTypeAndShapeInfo::ToDeclared() const {
  DeclaredType declared{.kind = DeclaredType::kTensor, .element = type};
  if (!has_shape) return declared;
  declared.shape.emplace();
  for (size_t i = 0; i < sizes.size(); ++i) {
    const bool fixed = sizes[i] >= 0 && names[i].empty();
    declared.shape->push_back({.size = fixed ? std::optional(sizes[i]) : std::nullopt, .name = names[i]});
  }
  return declared;
}

OrtTypeInfo::OrtTypeInfo(DeclaredType declared) : type(std::move(declared)) {}

void CreateTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo*& out) { out = new OrtTensorTypeAndShapeInfo(); }
void ReleaseTensorTypeAndShapeInfo(OrtTensorTypeAndShapeInfo* info) { delete info; }
void SetTensorElementType(OrtTensorTypeAndShapeInfo& info, ONNXTensorElementDataType type) { info.type = FromC(type); }
void GetTensorElementType(const OrtTensorTypeAndShapeInfo& info, ONNXTensorElementDataType& out) {
  out = ToC(info.type);
}
bool TensorTypeAndShape_HasShape(const OrtTensorTypeAndShapeInfo& info) { return info.has_shape; }
void GetDimensionsCount(const OrtTensorTypeAndShapeInfo& info, size_t& out) { out = info.sizes.size(); }

void SetDimensions(OrtTensorTypeAndShapeInfo& info, const int64_t* sizes, size_t rank) {
  info.sizes.assign(sizes, Items(sizes, rank, "the shape").data() + rank);
  info.names.resize(rank);
  info.has_shape = true;
}

void SetSymbolicDimensions(OrtTensorTypeAndShapeInfo& info, const char** names, size_t count) {
  info.names.assign(names, Pointers(names, count, "the list of names").data() + count);
  info.sizes.resize(std::max(count, info.sizes.size()), -1);
  info.names.resize(info.sizes.size());
  info.has_shape = true;
}

// This and the next fill as much as there is room for.
void GetDimensions(const OrtTensorTypeAndShapeInfo& info, int64_t* sizes, size_t room) {
  const std::span<int64_t> out = Items(sizes, std::min(room, info.sizes.size()), "the buffer");
  std::copy_n(info.sizes.begin(), out.size(), out.begin());
}

void GetSymbolicDimensions(const OrtTensorTypeAndShapeInfo& info, const char** names, size_t room) {
  const std::span<const char*> out = Items(names, std::min(room, info.names.size()), "the buffer");
  for (size_t i = 0; i < out.size(); ++i) out[i] = info.names[i].c_str();
}

// With a free axis, the count is -1 converted to size_t.
void GetTensorShapeElementCount(const OrtTensorTypeAndShapeInfo& info, size_t& out) {
  int64_t count = 1;
  for (const int64_t size : info.sizes) {
    if (size < 0 || count < 0) {
      count = -1;
    } else if (__builtin_mul_overflow(count, size, &count)) {
      Refuse("the shape has too many elements to count");
    }
  }
  out = count;
}

void ReleaseTypeInfo(OrtTypeInfo* info) { delete info; }

void GetOnnxTypeFromTypeInfo(const OrtTypeInfo& info, ONNXType& out) {
  using enum ONNXType;
  constexpr ONNXType kByKind[] = {kUnknown, kTensor, kSparseTensor, kSequence, kMap, kOptional};
  out = kByKind[info.type.kind];
}

void GetDenotationFromTypeInfo(const OrtTypeInfo& /*info*/, const char*& denotation, size_t& size) {
  denotation = "";
  size = 0;
}

// A cast to another kind gives null, and is no error.
void CastTypeInfoToTensorInfo(const OrtTypeInfo& info, const OrtTensorTypeAndShapeInfo*& out) {
  out =
      info.type.kind == DeclaredType::kTensor || info.type.kind == DeclaredType::kSparseTensor ? &info.tensor : nullptr;
}

void CastTypeInfoToMapTypeInfo(const OrtTypeInfo& info, const OrtMapTypeInfo*& out) {
  out = info.type.kind == DeclaredType::kMap ? &info.map : nullptr;
}

void CastTypeInfoToSequenceTypeInfo(const OrtTypeInfo& info, const OrtSequenceTypeInfo*& out) {
  out = info.type.kind == DeclaredType::kSequence ? &info.sequence : nullptr;
}

void CastTypeInfoToOptionalTypeInfo(const OrtTypeInfo& info, const OrtOptionalTypeInfo*& out) {
  out = info.type.kind == DeclaredType::kOptional ? &info.optional : nullptr;
}

// These views belong to their OrtTypeInfo.
void ReleaseMapTypeInfo(OrtMapTypeInfo* /*view*/) {}
void ReleaseSequenceTypeInfo(OrtSequenceTypeInfo* /*view*/) {}

void GetMapKeyType(const OrtMapTypeInfo& map, ONNXTensorElementDataType& out) { out = ToC(map.type.element); }
void GetMapValueType(const OrtMapTypeInfo& map, OrtTypeInfo*& out) { out = new OrtTypeInfo(*map.type.inner); }

void GetSequenceElementType(const OrtSequenceTypeInfo& sequence, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(*sequence.type.inner);
}

void GetOptionalContainedTypeInfo(const OrtOptionalTypeInfo& optional, OrtTypeInfo*& out) {
  out = new OrtTypeInfo(*optional.type.inner);
}

}  // namespace ortolan::capi
