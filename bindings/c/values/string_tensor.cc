// The entries that read and write the elements of a tensor of strings. What they read has no null character at its end.

#include <algorithm>
#include <string>

#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/sparse_tensor.h"
#include "c/values/value.h"

namespace ortolan::capi {
namespace {

std::span<const std::string> StringsOf(const OrtValue& value) {
  return (value.sparse ? value.sparse->values : value).array.elements<std::string>();
}

}  // namespace

void FillStringTensor(OrtValue& value, Texts texts, size_t count) {
  const std::span<std::string> strings = value.array.mutable_elements<std::string>();
  if (count != strings.size()) {
    Refuse("the tensor has " + std::to_string(strings.size()) + " strings, and not " + std::to_string(count));
  }
  std::ranges::copy(Pointers(texts, count, "the list of strings"), strings.begin());
}

void FillStringTensorElement(OrtValue& value, Text text, size_t index) {
  At(value.array.mutable_elements<std::string>(), index, "string") = text;
}

void GetResizedStringTensorElementBuffer(OrtValue& value, size_t index, size_t size, char*& buffer) {
  std::string& element = At(value.array.mutable_elements<std::string>(), index, "string");
  element.resize(size);
  buffer = element.data();
}

void GetStringTensorDataLength(const OrtValue& value, size_t& out) {
  out = 0;
  for (const std::string& element : StringsOf(value)) out += element.size();
}

void GetStringTensorContent(const OrtValue& value, void* buffer, size_t room, size_t* offsets, size_t count) {
  const std::span<const std::string> strings = StringsOf(value);
  size_t size = 0;
  GetStringTensorDataLength(value, size);
  RequireRoom(room, size);
  if (count != strings.size())
    Refuse("there must be an offset for each of " + std::to_string(strings.size()) + " strings");
  char* const start = Items(static_cast<char*>(buffer), size, "the buffer").data();
  char* next = start;
  for (size_t i = 0; size_t& offset : Items(offsets, count, "the list of offsets")) {
    offset = next - start;
    next = std::ranges::copy(strings[i++], next).out;
  }
}

void GetStringTensorElementLength(const OrtValue& value, size_t index, size_t& out) {
  out = At(StringsOf(value), index, "string").size();
}

void GetStringTensorElement(const OrtValue& value, size_t room, size_t index, void* buffer) {
  const std::string& element = At(StringsOf(value), index, "string");
  RequireRoom(room, element.size());
  std::ranges::copy(element, Items(static_cast<char*>(buffer), element.size(), "the buffer").begin());
}

}  // namespace ortolan::capi
