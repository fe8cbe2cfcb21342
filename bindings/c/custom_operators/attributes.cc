// The entries through which a custom operator reads its node's attributes.

#include <string>
#include <variant>
#include <vector>

#include "c/custom_operators/kernel.h"
#include "c/custom_operators/shape_inference.h"
#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"

namespace ortolan::capi {
namespace {

// An OrtOpAttr is an item of NodeInfo::attributes.
using NamedAttribute = decltype(NodeInfo::attributes)::value_type;

const NamedAttribute& Unwrap(const OrtOpAttr& attribute) { return reinterpret_cast<const NamedAttribute&>(attribute); }

const NamedAttribute& AttributeNamed(const OrtKernelInfo& info, Text name) {
  const auto found = info.node.attributes.find(name);
  if (found == info.node.attributes.end()) {
    throw Error(ErrorCode::kFail, "the node has no attribute \"" + std::string(name) + "\"");
  }
  return *found;
}

template <class T>
const T& As(const NamedAttribute& attribute) {
  const T* const value = std::get_if<T>(&attribute.second);
  if (value == nullptr) throw Error(ErrorCode::kFail, "the attribute \"" + attribute.first + "\" has another type");
  return *value;
}

template <class T>
std::string BytesOf(std::span<const T> numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()};
}

// A single string has no null character at its end, but each one of a list has.
std::string Serialized(const NamedAttribute& attribute, OrtOpAttrType type) {
  switch (type) {
    case OrtOpAttrType::kInt: return BytesOf<int64_t>({&As<int64_t>(attribute), 1});
    case OrtOpAttrType::kFloat: return BytesOf<float>({&As<float>(attribute), 1});
    case OrtOpAttrType::kInts: return BytesOf<int64_t>(As<std::vector<int64_t>>(attribute));
    case OrtOpAttrType::kFloats: return BytesOf<float>(As<std::vector<float>>(attribute));
    case OrtOpAttrType::kString: return As<std::string>(attribute);
    case OrtOpAttrType::kStrings: {
      std::string joined;
      for (const std::string& text : As<std::vector<std::string>>(attribute)) joined.append(text).push_back('\0');
      return joined;
    }
    default: Refuse("ReadOpAttr reads only numbers, strings and lists of them");
  }
}

}  // namespace

void KernelInfoGetAttribute_float(const OrtKernelInfo& info, Text name, float& out) {
  out = As<float>(AttributeNamed(info, name));
}

void KernelInfoGetAttribute_int64(const OrtKernelInfo& info, Text name, int64_t& out) {
  out = As<int64_t>(AttributeNamed(info, name));
}

void KernelInfoGetAttribute_string(const OrtKernelInfo& info, Text name, char* out, size_t& size) {
  CopyOut(As<std::string>(AttributeNamed(info, name)), out, size);
}

void KernelInfoGetAttribute_tensor(const OrtKernelInfo& info, Text name, OrtAllocator* /*allocator*/, OrtValue*& out) {
  out = new OrtValue(CopyOfTensor(As<Array>(AttributeNamed(info, name))));
}

void KernelInfoGetAttributeArray_float(const OrtKernelInfo& info, Text name, float* out, size_t& size) {
  CopyOut<float>(As<std::vector<float>>(AttributeNamed(info, name)), out, size);
}

void KernelInfoGetAttributeArray_int64(const OrtKernelInfo& info, Text name, int64_t* out, size_t& size) {
  CopyOut<int64_t>(As<std::vector<int64_t>>(AttributeNamed(info, name)), out, size);
}

void KernelInfoGetAttributeArray_string(const OrtKernelInfo& info, Text name, OrtAllocator& allocator, char*** out,
                                        size_t& size) {
  const auto& texts = As<std::vector<std::string>>(AttributeNamed(info, name));
  size = texts.size();
  if (out != nullptr) *out = CopyForClient(texts, allocator);
}

void ShapeInferContext_GetAttribute(const OrtShapeInferContext& context, Text name, const OrtOpAttr*& out) {
  out = reinterpret_cast<const OrtOpAttr*>(&AttributeNamed(context.info, name));
}

void OpAttr_GetName(const OrtOpAttr& attribute, const char*& out) { out = Unwrap(attribute).first.c_str(); }

void OpAttr_GetType(const OrtOpAttr& attribute, OrtOpAttrType& out) {
  using enum OrtOpAttrType;
  constexpr OrtOpAttrType kByAlternative[] = {kInt, kFloat, kString, kTensor, kInts, kFloats, kStrings};
  static_assert(std::size(kByAlternative) == std::variant_size_v<NodeInfo::Attribute>);
  out = kByAlternative[Unwrap(attribute).second.index()];
}

void OpAttr_GetTensorAttributeAsOrtValue(const OrtOpAttr& attribute, OrtValue*& out) {
  out = new OrtValue(CopyOfTensor(As<Array>(Unwrap(attribute))));
}

// Callers learn the size from a call that fails for lack of room.
void ReadOpAttr(const OrtOpAttr& attribute, OrtOpAttrType type, void* buffer, size_t room, size_t& size) {
  size = 0;
  const std::string bytes = Serialized(Unwrap(attribute), type);
  size = bytes.size();
  RequireRoom(room, size);
  std::ranges::copy(bytes, Items(static_cast<char*>(buffer), size, "the buffer").begin());
}

}  // namespace ortolan::capi
