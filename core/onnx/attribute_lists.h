#pragma once

// Attributes that are lists. The operators of classical machine learning keep their weights and dictionaries in those,
// and parsing them would be most of a load. So a long one is deferred as a weight is, still encoded. It is then decoded
// straight into the operator's tables, or never if a cache has those. The list "nodes_values" becomes the attribute
// "encoded:nodes_values", a tensor of bytes.

#include <optional>
#include <string_view>

#include "graph/attributes.h"
#include "onnx/proto.h"

namespace ortolan::onnx {

// If the field of an attribute holds items of a list, this appends them to `data`.
void AppendListItems(const Fields& field, std::optional<Attribute::Data>& data);

// The encoded form of an attribute of this node, if it is to have that.
std::optional<AttributeProto> LeaveEncoded(const NodeProto& node, const Fields& attribute, TensorReader& tensors);

// The bytes of a list, or no tensor unless it has been left encoded.
Tensor EncodedList(const Attributes& attributes, std::string_view name);

// The attributes as the model has them. If a name is given, other lists stay encoded.
Attributes WithListsDecoded(Attributes attributes, std::string_view only = {});

// Goes through a list a part at a time, be it encoded, decoded or a tensor. A missing list is empty.
class ListCursor {
 public:
  ListCursor(const Attributes& attributes, std::string_view name);
  ListCursor(const ListCursor&) = delete;
  ListCursor& operator=(const ListCursor&) = delete;

  // The next `count` items, or all that are left, under the list's name.
  Attributes Take(size_t count);
  size_t taken() const { return taken_; }

 private:
  std::optional<Attribute::Data> Decode(size_t count);
  std::optional<Attribute::Data> Copy(size_t count);

  std::string name_;
  std::optional<Stream> stream_;
  std::optional<Fields> fields_, packed_;
  std::optional<Attribute::Data> whole_;  // Of a list that is not encoded.
  size_t taken_ = 0;
};

}  // namespace ortolan::onnx
