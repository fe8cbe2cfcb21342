#include "message.h"

#include <algorithm>

namespace ortolan::fuzz {
namespace {

Kind KindOf(Kind parent, uint64_t number) {
  using enum Kind;
  struct Nesting {
    Kind parent;
    uint64_t number;
    Kind child;
  };
  static constexpr Nesting kNestings[] = {
      {kModel, 7, kGraph},     {kModel, 8, kOpset},       {kModel, 25, kFunction}, {kFunction, 7, kNode},
      {kFunction, 9, kOpset},  {kGraph, 1, kNode},        {kGraph, 5, kTensor},    {kGraph, 11, kValue},
      {kGraph, 12, kValue},    {kGraph, 15, kSparse},     {kNode, 5, kAttribute},  {kAttribute, 5, kTensor},
      {kAttribute, 6, kGraph}, {kAttribute, 22, kSparse}, {kSparse, 1, kTensor},   {kSparse, 2, kTensor},
      {kValue, 2, kType},      {kType, 1, kInner},        {kInner, 2, kShape},     {kShape, 1, kAxis},
  };
  for (const Nesting& nesting : kNestings) {
    if (nesting.parent == parent && nesting.number == number) return nesting.child;
  }
  return kLeaf;
}

bool TakeVarint(std::string_view& bytes, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 70 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

void AppendVarint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

}  // namespace

Field* Field::Find(uint64_t wanted) {
  const auto found = std::ranges::find(fields, wanted, &Field::number);
  return found == fields.end() ? nullptr : &*found;
}

bool Parse(std::string_view bytes, Field& message) {
  while (!bytes.empty()) {
    uint64_t tag = 0, value = 0;
    if (!TakeVarint(bytes, tag)) return false;
    Field& field = message.fields.emplace_back(tag >> 3, static_cast<Encoding>(tag & 7));
    const bool fixed = field.encoding == Encoding::kFixed32 || field.encoding == Encoding::kFixed64;
    if (fixed) value = field.encoding == Encoding::kFixed32 ? 4 : 8;
    if (!fixed && !TakeVarint(bytes, value)) return false;
    if (field.encoding == Encoding::kVarint) {
      field.integer = static_cast<int64_t>(value);
      continue;
    }
    if (value > bytes.size()) return false;
    if (!fixed) field.kind = KindOf(message.kind, field.number);
    if (field.kind == Kind::kLeaf) {
      field.bytes = bytes.substr(0, value);
    } else if (!Parse(bytes.substr(0, value), field)) {
      return false;
    }
    bytes.remove_prefix(value);
  }
  return true;
}

std::string Serialize(const Field& message) {
  if (message.kind == Kind::kLeaf) return message.bytes;
  std::string out;
  for (const Field& field : message.fields) {
    const std::string bytes = Serialize(field);
    AppendVarint(out, field.number << 3 | static_cast<uint64_t>(field.encoding));
    if (field.encoding == Encoding::kVarint) AppendVarint(out, field.integer);
    if (field.encoding == Encoding::kDelimited) AppendVarint(out, bytes.size());
    out += bytes;
  }
  return out;
}

}  // namespace ortolan::fuzz
