// Builds OrtApi from table.inc. Each slot gets a function that checks for null arguments and lets no exception pass.

#include "c/table/table.h"

#include <algorithm>
#include <string>

#include "c/table/entries.h"
#include "c/table/status.h"

namespace ortolan::capi {
namespace {

// A string literal as a template argument.
template <size_t kSize>
struct SlotName {
  constexpr SlotName(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }

  char text[kSize];
};

// Counts from 1, and is 0 if every argument is valid.
template <class... Parameters>
int FirstNull(typename Parameter<Parameters>::InC... arguments) {
  int position = 0;
  return ((++position, Parameter<Parameters>::Valid(arguments)) && ...) ? 0 : position;
}

OrtStatus* NullArgument(const char* name, int position) noexcept {
  return Guard([&] { Refuse(std::string(name) + ": argument " + std::to_string(position) + " is null"); });
}

OrtStatus* NotImplemented(const char* name) noexcept {
  return Guard([&] { throw Error(ErrorCode::kNotImplemented, std::string(name) + " is not implemented in Ortolan"); });
}

template <class... Parameters>
struct Slot {
  template <SlotName kName, void (*kFunction)(Parameters...)>
  static OrtStatus* Entry(typename Parameter<Parameters>::InC... arguments) noexcept {
    if (const int position = FirstNull<Parameters...>(arguments...)) return NullArgument(kName.text, position);
    return Guard([&] { kFunction(Parameter<Parameters>::Convert(arguments)...); });
  }

  template <class Result, Result (*kFunction)(Parameters...)>
  static Result Returns(typename Parameter<Parameters>::InC... arguments) noexcept {
    try {
      return FirstNull<Parameters...>(arguments...) ? Result()
                                                    : kFunction(Parameter<Parameters>::Convert(arguments)...);
    } catch (...) {
      return Result();
    }
  }

  static void DoNothing(Parameters... /*arguments*/) {}
};

template <SlotName kName>
OrtStatus* Missing() noexcept {
  return NotImplemented(kName.text);
}

OrtStatus* Inert() noexcept { return nullptr; }

constexpr SpareSlots Repeated(Stub stub) {
  SpareSlots slots{};
  slots.fill(stub);
  return slots;
}

}  // namespace

// Nothing in it is implemented, but the C# binding reads it at start-up.
struct OrtCompileApi {
  Stub release = Inert;
  SpareSlots rest = Repeated(Missing<"OrtCompileApi">);
};

const OrtApi& Api() {
  static constexpr OrtApi kApi = {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ENTRY(name, ...) Slot<__VA_ARGS__>::Entry<#name, name>,
#define RETURNS(type, name, ...) Slot<__VA_ARGS__>::Returns<type, name>,
#define NO_EFFECT(name, ...) Slot<__VA_ARGS__>::Entry<#name, Slot<__VA_ARGS__>::DoNothing>,
#define MISSING(name) Missing<#name>,
#define INERT(name) Inert,
// NOLINTEND(bugprone-macro-parentheses)
#include "c/table/table.inc"
      Repeated(Missing<"an entry that onnxruntime added after version 1.29">)};
  return kApi;
}

// Later versions only append slots, so one table serves them all. Clients choose a version by the string, which must
// therefore look like onnxruntime's.
const OrtApiBase& ApiBase() {
  static constexpr OrtApiBase kBase = {.GetApi = [](uint32_t /*version*/) { return &Api(); },
                                       .GetVersionString = [] { return "1.32.0"; }};
  return kBase;
}

const OrtCompileApi* GetCompileApi() {
  static constexpr OrtCompileApi kCompileApi;
  return &kCompileApi;
}

const char* GetBuildInfoString() { return "ORT Build Info: Ortolan " ORTOLAN_VERSION; }

}  // namespace ortolan::capi
