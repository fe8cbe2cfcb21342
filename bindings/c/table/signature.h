#pragma once

// The entries of the table are written in C++, and their C signatures follow from that. A reference or a Text stands
// for a pointer that must not be null.

#include <string_view>

namespace ortolan::capi {

// It is followed by a null character.
using Text = std::string_view;
using Texts = const char* const*;

template <class T>
struct Parameter {
  using InC = T;
  static bool Valid(T /*value*/) { return true; }
  static T Convert(T value) { return value; }
};

template <class T>
struct Parameter<T&> {
  using InC = T*;
  static bool Valid(T* pointer) { return pointer != nullptr; }
  static T& Convert(T* pointer) { return *pointer; }
};

template <>
struct Parameter<Text> {
  using InC = const char*;
  static bool Valid(const char* text) { return text != nullptr; }
  static Text Convert(const char* text) { return text; }
};

template <class Result, class... Parameters>
using CFunction = Result (*)(typename Parameter<Parameters>::InC...);

}  // namespace ortolan::capi
