#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace ortolan {

// The numbers are onnxruntime's.
enum class Severity : uint8_t { kVerbose, kInfo, kWarning, kError, kFatal };

// Receives log messages in place of standard error. Any thread may call it, and it must not throw.
using LogSink = std::function<void(Severity severity, std::string_view message)>;

}  // namespace ortolan
