#include "c/table/status.h"

#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <utility>

#include "c/table/entries.h"

namespace ortolan::capi {

// The message follows it in the same block.
struct OrtStatus {
  OrtErrorCode code;
  const char* message;
};

namespace {

// Stands in for a status that could not be allocated.
constinit OrtStatus out_of_memory = {OrtErrorCode::kFail, "out of memory"};

OrtErrorCode CodeOf(const Error& error) {
  if (const auto* exact = dynamic_cast<const StatusError*>(&error)) return exact->status();
  if (dynamic_cast<const ProviderError*>(&error) != nullptr) return OrtErrorCode::kProviderFail;
  switch (error.code()) {
    case ErrorCode::kInvalidArgument: return OrtErrorCode::kInvalidArgument;
    case ErrorCode::kNoSuchFile: return OrtErrorCode::kNoSuchFile;
    case ErrorCode::kInvalidProtobuf: return OrtErrorCode::kInvalidProtobuf;
    case ErrorCode::kInvalidGraph: return OrtErrorCode::kInvalidGraph;
    case ErrorCode::kNotImplemented: return OrtErrorCode::kNotImplemented;
    default: return OrtErrorCode::kFail;
  }
}

}  // namespace

StatusError::StatusError(OrtErrorCode status, std::string message)
    : Error(status == OrtErrorCode::kInvalidArgument ? ErrorCode::kInvalidArgument : ErrorCode::kFail,
            std::move(message)),
      status_(status) {}

void Refuse(const std::string& message) { throw Error(ErrorCode::kInvalidArgument, message); }

void ThrowIfFailed(OrtStatus* status) {
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, ReleaseStatus);
  if (status != nullptr && status->code != OrtErrorCode::kOk) throw StatusError(status->code, status->message);
}

OrtStatus* StatusOfCurrentException() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return CreateStatus(CodeOf(error), error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return CreateStatus(OrtErrorCode::kRuntimeException, error.what());
  } catch (...) {
    return CreateStatus(OrtErrorCode::kRuntimeException, "an exception of an unknown type was thrown");
  }
}

OrtStatus* CreateStatus(OrtErrorCode code, const char* message) {
  if (message == nullptr) message = "";
  const size_t size = std::strlen(message) + 1;
  auto* const status = static_cast<OrtStatus*>(std::malloc(sizeof(OrtStatus) + size));
  if (status == nullptr) return &out_of_memory;
  return new (status) OrtStatus{code, static_cast<char*>(std::memcpy(status + 1, message, size))};
}

OrtErrorCode GetErrorCode(const OrtStatus& status) { return status.code; }
const char* GetErrorMessage(const OrtStatus* status) { return status != nullptr ? status->message : ""; }

void ReleaseStatus(OrtStatus* status) {
  if (status != &out_of_memory) std::free(status);
}

}  // namespace ortolan::capi
