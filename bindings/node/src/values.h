#pragma once

// Copies between the core's values and the plain forms that lib/native.d.ts describes.

#include <napi.h>

#include <string>
#include <vector>

#include "ortolan/array.h"

namespace ortolan::node {

Array ReadValue(const Napi::Value& plain);
Napi::Value WriteValue(Napi::Env env, const Array& value);

// A Uint8Array, as a vector of uint8.
Array ReadBytes(const Napi::Value& array);

inline std::string ReadString(const Napi::Value& text) { return text.As<Napi::String>().Utf8Value(); }
inline int64_t ReadInteger(const Napi::Value& number) { return number.As<Napi::Number>().Int64Value(); }

template <class Read>
auto ReadList(const Napi::Value& list, Read read) {
  const auto array = list.As<Napi::Array>();
  std::vector<decltype(read(list))> items;
  const uint32_t length = array.Length();
  items.reserve(length);
  for (uint32_t i = 0; i < length; ++i) items.push_back(read(array.Get(i)));
  return items;
}

// `write` gives anything that Napi::Value::From takes.
template <class List, class Write>
Napi::Array WriteList(Napi::Env env, const List& items, Write write) {
  auto array = Napi::Array::New(env, items.size());
  uint32_t index = 0;
  for (const auto& item : items) array.Set(index++, write(item));
  return array;
}

template <class List>
Napi::Array WriteList(Napi::Env env, const List& items) {
  return WriteList(env, items, [](const auto& item) -> const auto& { return item; });
}

}  // namespace ortolan::node
