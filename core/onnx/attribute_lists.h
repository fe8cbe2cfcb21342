#pragma once

// Attributes that are lists. The operators of ai.onnx.ml keep their weights in those, and parsing them would be most of
// a load. So a long one is deferred as a weight is, still encoded, and a load that finds the operator's tables in a
// cache never reads it. The list "nodes_values" is then the attribute "encoded:nodes_values", a tensor of bytes.

#include <optional>
#include <string_view>

#include "graph/attributes.h"
#include "onnx/proto.h"

namespace ortolan::onnx {

// If the field of an attribute holds items of a list, this appends them to `data`.
void AppendListItems(const Fields& field, std::optional<Attribute::Data>& data);

// The encoded form of an attribute of a node in this domain, if it is to have that.
std::optional<AttributeProto> LeaveEncoded(std::string_view domain, const Fields& attribute, TensorReader& tensors);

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
