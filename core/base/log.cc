#include "base/log.h"

#include <algorithm>
#include <array>

#include "base/os/os.h"

namespace ortolan {
namespace {

constexpr std::array<std::string_view, 5> kSeverityNames = {"verbose", "info", "warning", "error", "fatal"};

}  // namespace

Logger::Logger() {
  const std::string level = os::Variable("ORTOLAN_LOG");
  if (const auto found = std::ranges::find(kSeverityNames, level); found != kSeverityNames.end()) {
    threshold_ = static_cast<Severity>(found - kSeverityNames.begin());
  } else if (!level.empty()) {
    // Not through Log, which takes the process's mutex. The environment is created under that.
    os::WriteToStandardError(
        Format("[ortolan warning] ORTOLAN_LOG is {}, which is none of {}\n", Quoted{level}, kSeverityNames));
  }
}

Logger::Logger(const Logger& other) : threshold_(other.threshold()), sink_(other.sink()) {}

void Logger::set_sink(LogSink sink) {
  std::shared_ptr<const LogSink> other = sink ? std::make_shared<LogSink>(std::move(sink)) : nullptr;
  const std::scoped_lock lock(os::ProcessMutex());
  sink_.swap(other);
}

std::shared_ptr<const LogSink> Logger::sink() const {
  const std::scoped_lock lock(os::ProcessMutex());
  return sink_;
}

void Logger::Write(Severity severity, std::string_view message) const {
  if (const std::shared_ptr<const LogSink> receiver = sink()) return (*receiver)(severity, message);
  os::WriteToStandardError(Format("[ortolan {}] {}\n", kSeverityNames[static_cast<size_t>(severity)], message));
}

}  // namespace ortolan
