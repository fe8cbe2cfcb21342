#pragma once

#include <atomic>
#include <cstdint>

#include "base/format.h"

namespace ortolan {

// The numbers are onnxruntime's.
enum class Severity : uint8_t { kVerbose, kInfo, kWarning, kError, kFatal };

// Writes whole lines to standard error.
class Logger {
 public:
  // Starts at the level that ORTOLAN_LOG names, or at warnings.
  Logger();
  explicit Logger(Severity threshold) : threshold_(threshold) {}

  Severity threshold() const { return threshold_; }
  void set_threshold(Severity threshold) { threshold_ = threshold; }
  bool Enabled(Severity severity) const { return severity >= threshold_; }

  template <class... Args>
  void Log(Severity severity, std::string_view pattern, const Args&... arguments) const {
    if (Enabled(severity)) Write(severity, Format(pattern, arguments...));
  }

 private:
  static void Write(Severity severity, std::string_view message);

  std::atomic<Severity> threshold_ = Severity::kWarning;
};

}  // namespace ortolan
