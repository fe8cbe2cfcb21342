#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <new>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#define ORTOLAN_JS_IMPORT(name) __attribute__((import_module("js"), import_name(#name)))
#define ORTOLAN_JS_EXPORT(name) extern "C" __attribute__((export_name(#name), used))

namespace ortolan::web {

// Each of these is in lib/handles.js. The handle 0 stands for null and undefined.
namespace js {
ORTOLAN_JS_IMPORT(get) int Get(int object, const char* key, size_t length);
ORTOLAN_JS_IMPORT(at) int At(int list, size_t index);
ORTOLAN_JS_IMPORT(isList) bool IsList(int value);
ORTOLAN_JS_IMPORT(length) double Length(int value);
ORTOLAN_JS_IMPORT(number) double Number(int value);
ORTOLAN_JS_IMPORT(copy) void Copy(int bytes, void* to);
ORTOLAN_JS_IMPORT(newNumber) int NewNumber(double value);
ORTOLAN_JS_IMPORT(newText) int NewText(const char* text, size_t length);
ORTOLAN_JS_IMPORT(newBuffer) int NewBuffer(const void* bytes, size_t length);
ORTOLAN_JS_IMPORT(newList) int NewList();
ORTOLAN_JS_IMPORT(newObject) int NewObject();
ORTOLAN_JS_IMPORT(push) void Push(int list, int item);
ORTOLAN_JS_IMPORT(set) void Set(int object, const char* key, size_t length, int value);
}  // namespace js

// A value in JavaScript. It is valid until the exported function that is running returns.
class Js {
 public:
  Js() = default;
  explicit Js(int handle) : handle_(handle) {}

  static Js From(Js value) { return value; }
  static Js From(std::string_view text) { return Made(js::NewText(text.data(), text.size())); }
  template <class T>
    requires std::is_arithmetic_v<T>
  static Js From(T number) {
    return Js(js::NewNumber(static_cast<double>(number)));
  }
  static Js Buffer(const void* bytes, size_t length) { return Made(js::NewBuffer(bytes, length)); }
  static Js Object() { return Js(js::NewObject()); }
  static Js List(const auto& items, auto write) {
    const Js list(js::NewList());
    for (const auto& item : items) js::Push(list.handle_, From(write(item)).handle_);
    return list;
  }

  Js Set(std::string_view key, const auto& value) const {
    js::Set(handle_, key.data(), key.size(), From(value).handle_);
    return *this;
  }

  int handle() const { return handle_; }
  explicit operator bool() const { return handle_ != 0; }
  bool is_list() const { return js::IsList(handle_); }
  Js Get(std::string_view key) const { return Js(js::Get(handle_, key.data(), key.size())); }
  Js At(size_t index) const { return Js(js::At(handle_, index)); }
  int64_t Integer() const { return static_cast<int64_t>(js::Number(handle_)); }
  // The items of a list, or the bytes of a Uint8Array or of a string in UTF-8.
  uint64_t Length() const { return static_cast<uint64_t>(js::Length(handle_)); }
  void CopyTo(void* bytes) const { js::Copy(handle_, bytes); }

  std::string Text() const {
    std::string text(Length(), '\0');
    CopyTo(text.data());
    return text;
  }

  template <class Read>
  auto Map(Read read) const {
    std::vector<std::invoke_result_t<Read, Js>> items;
    for (size_t index = 0, count = Length(); index < count; ++index) items.push_back(std::invoke(read, At(index)));
    return items;
  }

  std::vector<Js> Items() const {
    return Map([](Js item) { return item; });
  }

 private:
  static Js Made(int handle) { return handle != 0 ? Js(handle) : throw std::bad_alloc(); }

  int handle_ = 0;
};

}  // namespace ortolan::web
