#pragma once

// A model as a tree of protobuf fields. Unlike the reader's graph, it can hold and write every kind of mistake.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ortolan::fuzz {

enum class Kind : uint8_t {
  kLeaf,
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparse,
  kTensor,
  kValue,
  kType,
  kInner,
  kShape,
  kAxis,
  kOpset
};
enum class Encoding : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t number = 0;
  Encoding encoding = Encoding::kDelimited;
  int64_t integer = 0;
  std::string bytes;
  Kind kind = Kind::kLeaf;
  std::vector<Field> fields;

  static Field Integer(uint64_t number, int64_t value) { return {number, Encoding::kVarint, value}; }
  static Field Text(uint64_t number, std::string text) { return {number, Encoding::kDelimited, 0, std::move(text)}; }

  // Null where the message has no such field.
  Field* Find(uint64_t wanted);
};

// Fills a message whose kind is set, and says whether the bytes were well formed.
bool Parse(std::string_view bytes, Field& message);

std::string Serialize(const Field& message);

}  // namespace ortolan::fuzz
