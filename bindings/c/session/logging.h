#pragma once

#include <optional>
#include <string>

#include "c/table/abi.h"
#include "ortolan/log.h"

namespace ortolan::capi {

// The log of a session, as its custom operators see it. What is not set is the environment's.
struct OrtLogger {
  std::optional<Severity> severity;
  LogSink sink;
};

// Throws unless there is such a level.
Severity ToSeverity(OrtLoggingLevel level);

// Empty if `function` is null.
LogSink ToSink(OrtLoggingFunction function, void* parameter, const std::string& id);

}  // namespace ortolan::capi
