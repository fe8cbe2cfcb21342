#pragma once

// Writers for the Protocol Buffers messages of an ONNX file.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "graph/attributes.h"
#include "onnx/external_data.h"
#include "onnx/model.h"

namespace ortolan::onnx {

// One message of Protocol Buffers.
class Message {
 public:
  Message& Int(int field, int64_t value) {
    Varint(field << 3);
    Varint(value);
    return *this;
  }
  Message& Float(int field, float value) {
    Varint(field << 3 | 5);
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    return *this;
  }
  Message& Text(int field, std::string_view text) {
    Varint(field << 3 | 2);
    Varint(text.size());
    bytes_ += text;
    return *this;
  }
  Message& Nest(int field, const Message& message) { return Text(field, message.bytes_); }

  std::string Take() { return std::move(bytes_); }

 private:
  void Varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
  }

  std::string bytes_;
};

// Stores a tensor's bytes as external data and returns their place, or returns nothing to leave them in the message.
using DataStore = std::function<std::optional<ExternalData::Place>(std::string_view bytes)>;

Message WriteTensor(std::string_view name, const Tensor& tensor, const DataStore& store = {});
// Writes a tensor without its elements, as external data in a file that has the name of the tensor.
Message WriteExternalTensor(std::string_view name, const Tensor& tensor);
Message WritePort(const Port& port);
Message WriteAttribute(const Attribute& attribute, const DataStore& store = {});

}  // namespace ortolan::onnx
