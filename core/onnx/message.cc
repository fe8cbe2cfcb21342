#include "onnx/message.h"

#include "base/integer.h"

namespace ortolan::onnx {
namespace {

std::string Packed(const Tensor& tensor) {
  const int bits = TraitsOf(tensor.type()).bits;
  std::vector<uint8_t> stream(CeilDivide(tensor.size() * bits, 8) + 1);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int pair = (static_cast<int>(tensor.raw()[i]) & ((1 << bits) - 1)) << (i * bits % 8);
    stream[i * bits / 8] |= pair & 0xff;
    stream[i * bits / 8 + 1] |= pair >> 8;
  }
  return {stream.begin(), stream.end() - 1};
}

Message WriteTensorHead(std::string_view name, const Tensor& tensor) {
  Message message;
  for (const int64_t size : tensor.shape()) message.Int(1, size);
  message.Int(2, static_cast<int64_t>(tensor.type())).Text(8, name);
  return message;
}

void WritePlace(const ExternalData::Place& place, Message& tensor) {
  const auto add = [&](std::string_view key, const std::string& value) {
    tensor.Nest(13, Message().Text(1, key).Text(2, value));
  };
  add("location", place.location);
  if (place.length) {
    add("offset", std::to_string(place.offset));
    add("length", std::to_string(*place.length));
  }
  tensor.Int(14, 1);
}

Message WriteType(const DeclaredType& type) {
  Message inner;
  if (type.element != DataType::kUnknown) inner.Int(1, static_cast<int64_t>(type.element));
  if (type.inner != nullptr) inner.Nest(type.kind == DeclaredType::kMap ? 2 : 1, WriteType(*type.inner));
  if (type.shape) {
    Message shape;
    for (const DeclaredType::Axis& axis : *type.shape) {
      Message dim;
      if (axis.size) dim.Int(1, *axis.size);
      if (!axis.size && !axis.name.empty()) dim.Text(2, axis.name);
      if (!axis.denotation.empty()) dim.Text(3, axis.denotation);
      shape.Nest(1, dim);
    }
    inner.Nest(2, shape);
  }
  constexpr int kFieldOfKind[] = {0, 1, 8, 4, 5, 9};
  return type.kind == DeclaredType::kUndeclared ? Message() : Message().Nest(kFieldOfKind[type.kind], inner);
}

}  // namespace

Message WriteTensor(std::string_view name, const Tensor& tensor, const DataStore& store) {
  Message message = WriteTensorHead(name, tensor);
  if (tensor.type() == DataType::kString) {
    for (const std::string& text : tensor.values<std::string>()) message.Text(6, text);
    return message;
  }
  std::string packed;
  std::string_view bytes(reinterpret_cast<const char*>(tensor.raw()), tensor.bytes());
  if (TraitsOf(tensor.type()).bits < 8) bytes = packed = Packed(tensor);
  if (const auto place = store ? store(bytes) : std::nullopt) {
    WritePlace(*place, message);
  } else {
    message.Text(9, bytes);
  }
  return message;
}

Message WriteExternalTensor(std::string_view name, const Tensor& tensor) {
  Message message = WriteTensorHead(name, tensor);
  WritePlace({std::string(name)}, message);
  return message;
}

Message WritePort(const Port& port) {
  Message message;
  if (port.type.kind != DeclaredType::kUndeclared) message.Nest(2, WriteType(port.type));
  return message.Text(1, port.name);
}

Message WriteAttribute(const Attribute& attribute, const DataStore& store) {
  Message message;
  message.Text(1, attribute.name);
  const auto write = [&]<class T>(const T& value) {
    if constexpr (std::is_same_v<T, float>) message.Int(20, 1).Float(2, value);
    if constexpr (std::is_same_v<T, int64_t>) message.Int(20, 2).Int(3, value);
    if constexpr (std::is_same_v<T, std::string>) message.Int(20, 3).Text(4, value);
    if constexpr (std::is_same_v<T, Tensor>) message.Int(20, 4).Nest(5, WriteTensor("", value, store));
    if constexpr (std::is_same_v<T, std::vector<float>>) {
      message.Int(20, 6);
      for (const float item : value) message.Float(7, item);
    }
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      message.Int(20, 7);
      for (const int64_t item : value) message.Int(8, item);
    }
    if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      message.Int(20, 8);
      for (const std::string& item : value) message.Text(9, item);
    }
  };
  std::visit(write, attribute.data);
  return message;
}

}  // namespace ortolan::onnx
