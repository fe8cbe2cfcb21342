#pragma once

// Declares the functions behind the table. They are defined in the file of the object that they act on.

#include "c/table/abi.h"
#include "c/table/signature.h"

namespace ortolan::capi {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ENTRY(name, ...) void name(__VA_ARGS__);
#define RETURNS(type, name, ...) type name(__VA_ARGS__);
#define NO_EFFECT(...)
#define MISSING(name)
#define INERT(name)
// NOLINTEND(bugprone-macro-parentheses)
#include "c/table/table.inc"

}  // namespace ortolan::capi
