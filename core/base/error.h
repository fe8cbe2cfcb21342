#pragma once

#include "base/format.h"
#include "ortolan/error.h"

namespace ortolan {

[[noreturn, gnu::cold]] void FailList(ErrorCode code, std::string_view pattern,
                                      std::initializer_list<FormatArgument> arguments);

template <class... Args>
[[noreturn, gnu::cold]] void Fail(ErrorCode code, std::string_view pattern, const Args&... arguments) {
  FailList(code, pattern, {arguments...});
}

// Throws an invalid-argument error unless the condition holds. Use it on whatever comes from a model or a caller.
template <class... Args>
[[noreturn, gnu::cold]] void Refuse(std::string_view pattern, const Args&... arguments) {
  FailList(ErrorCode::kInvalidArgument, pattern, {arguments...});
}

template <class... Args>
void Require(bool condition, std::string_view pattern, const Args&... arguments) {
  if (!condition) [[unlikely]] {
    Refuse(pattern, arguments...);
  }
}

// Turns the exception being handled into an Error that says where it happened, and throws that. An exception of a
// type that the standard library does not throw belongs to a callback of the caller's, and passes unchanged.
[[noreturn]] void RethrowWithContext(std::string_view where);

}  // namespace ortolan
