#pragma once

#include <atomic>
#include <memory>

#include "base/format.h"
#include "ortolan/log.h"

namespace ortolan {

// Writes whole lines to standard error, or to a sink. Any thread may use it.
class Logger {
 public:
  // Starts at the level that ORTOLAN_LOG names, or at warnings.
  Logger();
  explicit Logger(Severity threshold) : threshold_(threshold) {}
  Logger(const Logger& other);

  Severity threshold() const { return threshold_; }
  void set_threshold(Severity threshold) { threshold_ = threshold; }
  void set_sink(LogSink sink);
  bool Enabled(Severity severity) const { return severity >= threshold_; }

  template <class... Args>
  void Log(Severity severity, std::string_view pattern, const Args&... arguments) const {
    if (Enabled(severity)) Write(severity, Format(pattern, arguments...));
  }

 private:
  std::shared_ptr<const LogSink> sink() const;
  void Write(Severity severity, std::string_view message) const;

  std::atomic<Severity> threshold_ = Severity::kWarning;
  std::shared_ptr<const LogSink> sink_;  // os::ProcessMutex() guards it.
};

}  // namespace ortolan
