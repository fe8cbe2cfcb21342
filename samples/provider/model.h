#pragma once

// Reads as much of an OrtolanGraph as this provider needs. A larger one would use protobuf and onnx.proto.

#include <ortolan/provider.h>

#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace sample {

constexpr int32_t kFloat32 = 1;

// A protobuf message. Ortolan wrote the bytes, so they are well formed.
class Message {
 public:
  explicit Message(std::string_view bytes) {
    while (!bytes.empty()) {
      const uint64_t tag = TakeInteger(bytes), field = tag >> 3, kind = tag & 7;
      if (kind == 0) {
        integers_[field].push_back(static_cast<int64_t>(TakeInteger(bytes)));
      } else {
        const size_t length = kind == 2 ? TakeInteger(bytes) : kind == 5 ? 4 : 8;
        texts_[field].emplace_back(bytes.substr(0, length));
        bytes.remove_prefix(length);
      }
    }
  }

  const std::vector<int64_t>& Integers(int field) { return integers_[field]; }
  const std::vector<std::string_view>& Texts(int field) { return texts_[field]; }
  int64_t Integer(int field) { return Integers(field).empty() ? 0 : Integers(field).back(); }
  std::string_view Text(int field) { return Texts(field).empty() ? "" : Texts(field).back(); }
  Message Inner(int field) { return Message(Text(field)); }

 private:
  static uint64_t TakeInteger(std::string_view& bytes) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
      const auto byte = static_cast<uint8_t>(bytes.front());
      bytes.remove_prefix(1);
      value |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
  }

  std::map<uint64_t, std::vector<int64_t>> integers_;
  std::map<uint64_t, std::vector<std::string_view>> texts_;
};

struct Array {
  std::vector<int64_t> shape;
  std::vector<float> values;
};

inline size_t CountOf(const std::vector<int64_t>& shape) {
  size_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

struct Node {
  std::string op;  // After its domain, if it has one.
  std::vector<std::string> inputs, outputs;
};

// The numbers are those of the fields in onnx.proto.
struct Model {
  explicit Model(const OrtolanGraph& given) {
    Message graph = Message({static_cast<const char*>(given.onnx), given.onnx_size}).Inner(7);
    for (const std::string_view bytes : graph.Texts(1)) AddNode(Message(bytes));
    for (const std::string_view bytes : graph.Texts(5)) AddConstant(Message(bytes), given);
    for (const std::string_view bytes : graph.Texts(11)) inputs.push_back(Declare(Message(bytes)));
    for (const std::string_view bytes : graph.Texts(12)) outputs.push_back(Declare(Message(bytes)));
    for (const std::string_view bytes : graph.Texts(13)) Declare(Message(bytes));
  }

  std::vector<Node> nodes;
  std::vector<std::string> inputs, outputs;
  std::map<std::string, int64_t> types;
  std::map<std::string, Array> constants;  // Those of float32.

 private:
  void AddNode(Message node) {
    const auto &reads = node.Texts(1), &writes = node.Texts(2);
    nodes.push_back({std::string(node.Text(7)).append(node.Text(7).empty() ? "" : ":").append(node.Text(4)),
                     {reads.begin(), reads.end()},
                     {writes.begin(), writes.end()}});
  }

  void AddConstant(Message tensor, const OrtolanGraph& given) {
    const std::string name(tensor.Text(8));
    if ((types[name] = tensor.Integer(2)) != kFloat32) return;
    const void* data = tensor.Text(9).data();
    for (size_t i = 0; i < given.weight_count; ++i) {
      if (name == given.weights[i].name) data = given.weights[i].tensor.data;
    }
    Array& array = constants[name] = {tensor.Integers(1), {}};
    array.values.resize(CountOf(array.shape));
    if (!array.values.empty()) std::memcpy(array.values.data(), data, array.values.size() * sizeof(float));
  }

  std::string Declare(Message value) {
    std::string name(value.Text(1));
    types[name] = value.Inner(2).Inner(1).Integer(1);
    return name;
  }
};

}  // namespace sample
