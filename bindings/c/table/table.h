#pragma once

#include <array>

#include "c/table/abi.h"
#include "c/table/signature.h"

namespace ortolan::capi {

// A slot that is not implemented takes no parameters, whatever clients pass. In C's calling convention it is the caller
// that removes the arguments.
using Stub = OrtStatus* (*)();

// A client that was built for a later onnxruntime reads slots past the end of the list, and may not expect a null one.
using SpareSlots = std::array<Stub, 256>;

struct OrtApi {
// NOLINTBEGIN(bugprone-macro-parentheses)
#define ENTRY(name, ...) CFunction<OrtStatus*, __VA_ARGS__> name;
#define RETURNS(type, name, ...) CFunction<type __VA_OPT__(, ) __VA_ARGS__> name;
#define NO_EFFECT ENTRY
#define MISSING(name) Stub name;
#define INERT(name) Stub name;
// NOLINTEND(bugprone-macro-parentheses)
#include "c/table/table.inc"
  SpareSlots spare;
};

const OrtApi& Api();
const OrtApiBase& ApiBase();

}  // namespace ortolan::capi
