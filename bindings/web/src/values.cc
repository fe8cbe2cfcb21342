#include "values.h"

#include <algorithm>
#include <array>

namespace ortolan::web {
namespace {

// An unknown name gives a number that Array::Allocate refuses.
DataType TypeNamed(const std::string& name) {
  return static_cast<DataType>(std::ranges::find(kTypeTraits, name, &TypeTraits::name) - std::begin(kTypeTraits));
}

Array ReadTensor(Js plain) {
  Array tensor = Array::Allocate(TypeNamed(plain.Get("type").Text()), plain.Get("dims").Map(&Js::Integer));
  const Js data = plain.Get("data");
  const bool is_text = tensor.type() == DataType::kString;
  if (data.Length() != tensor.size() * (is_text ? 1 : SizeOf(tensor.type()))) {
    throw Error(ErrorCode::kInvalidArgument, "the data does not fit " + tensor.Describe());
  }
  if (is_text) {
    std::ranges::move(data.Map(&Js::Text), tensor.mutable_elements<std::string>().begin());
    return tensor;
  }
  auto* bytes = static_cast<uint8_t*>(tensor.mutable_data(tensor.type()));
  data.CopyTo(bytes);
  if (tensor.type() == DataType::kBool) std::replace_if(bytes, bytes + tensor.size(), std::identity(), 1);
  return tensor;
}

Js WriteTensor(const Array& tensor) {
  const DataType type = tensor.type();
  return Js::Object()
      .Set("type", TraitsOf(type).name)
      .Set("dims", Js::List(tensor.dims(), std::identity()))
      .Set("data", type == DataType::kString ? Js::List(tensor.elements<std::string>(), std::identity())
                                             : Js::Buffer(tensor.data(type), tensor.size() * SizeOf(type)));
}

Js WriteType(const DeclaredType& type) {
  static constexpr std::array kKinds = {"undeclared", "tensor", "sparse", "sequence", "map", "optional"};
  const auto write_axis = [](const DeclaredType::Axis& axis) {
    return axis.size ? Js::From(*axis.size) : Js::From(axis.name);
  };
  const Js object = Js::Object().Set("kind", kKinds[type.kind]).Set("element", TraitsOf(type.element).name);
  if (type.shape) object.Set("shape", Js::List(*type.shape, write_axis));
  if (type.inner) object.Set("inner", WriteType(*type.inner));
  return object;
}

}  // namespace

Array ReadValue(Js plain) {
  if (!plain) return {};
  if (plain.is_list()) return Array::Sequence(plain.Map(ReadValue));
  const Js keys = plain.Get("keys");
  return keys ? Array::Map(ReadTensor(keys), ReadTensor(plain.Get("values"))) : ReadTensor(plain);
}

Js WriteValue(const Array& value) {
  switch (value.kind()) {
    case Array::Kind::kNone: break;
    case Array::Kind::kTensor: return WriteTensor(value);
    case Array::Kind::kSequence:
      if (const Array rows = value.table_rows()) {
        return Js::Object().Set("keys", WriteTensor(value.table_keys())).Set("rows", WriteTensor(rows));
      }
      return Js::List(value.parts(), WriteValue);
    case Array::Kind::kMap:
      return Js::Object().Set("keys", WriteTensor(value.part(0))).Set("values", WriteTensor(value.part(1)));
  }
  return {};
}

Js WritePorts(const std::vector<PortInfo>& ports) {
  return Js::List(ports, [](const PortInfo& port) {
    return Js::Object().Set("name", port.name).Set("type", WriteType(port.type)).Set("hasInitial", port.has_initial);
  });
}

}  // namespace ortolan::web
