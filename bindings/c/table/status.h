#pragma once

// Errors are exceptions inside the library, and statuses at its boundary.

#include <string>

#include "c/table/abi.h"
#include "ortolan/error.h"

namespace ortolan::capi {

// For the codes that ErrorCode lacks, and for a status that comes back from a client's callback.
class StatusError : public Error {
 public:
  StatusError(OrtErrorCode status, std::string message);

  OrtErrorCode status() const { return status_; }

 private:
  OrtErrorCode status_;
};

// Throws kInvalidArgument.
[[noreturn]] void Refuse(const std::string& message);

// Releases a status that a client's callback returned, and throws what it says. Null means success.
void ThrowIfFailed(OrtStatus* status);

// Call it only inside a catch block.
OrtStatus* StatusOfCurrentException() noexcept;

// Null if `body` succeeds.
template <class Body>
OrtStatus* Guard(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return StatusOfCurrentException();
  }
}

}  // namespace ortolan::capi
