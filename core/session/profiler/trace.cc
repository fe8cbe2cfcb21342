#include "session/profiler/trace.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/os/os.h"
#include "ortolan/tools.h"

namespace ortolan {
namespace {

template <class Clock>
int64_t NanosecondsOn() {
  return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count();
}

// A number from 0 to 999 in three digits.
std::string ThreeDigits(int64_t number) { return std::to_string(1000 + number).substr(1); }

std::string Microseconds(int64_t nanoseconds) {
  return Format("{}.{}", nanoseconds / 1000, ThreeDigits(nanoseconds % 1000));
}

std::string JsonString(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') json += '\\';
    json += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
  }
  return json + '"';
}

// Turns "float32[2, 3]" into {"float": [2, 3]}, and leaves out what is not a tensor.
std::string JsonShapes(const std::vector<std::string>& values) {
  std::vector<std::string> shapes;
  for (const std::string_view value : values) {
    const size_t bracket = value.find('[');
    const auto* traits = std::ranges::find(kTypeTraits, value.substr(0, bracket), &TypeTraits::name);
    if (bracket == std::string_view::npos || traits == std::end(kTypeTraits)) continue;
    shapes.push_back(Format("{\"{}\": {}}", traits->onnx_name, value.substr(bracket)));
  }
  return Format("{}", shapes);
}

// Threads are numbered in the order of their first event.
int ThreadNumber() {
  static constinit std::atomic<int> count = 0;
  thread_local const int kNumber = ++count;
  return kNumber;
}

class ChromeTrace final : public Trace {
 public:
  explicit ChromeTrace(std::string prefix) : prefix_(std::move(prefix)) {}

  int64_t start_time_ns() const override { return start_time_ns_; }

  void AddLoad() override { Add("Session", "session_initialization", origin_ns_, Now() - origin_ns_, ""); }

  std::vector<Array> AddRun(RunRequest& request, FunctionRef<std::vector<Array>(RunRequest&)> run) override {
    Profile profile;
    std::vector<Array> inputs = std::exchange(request.inputs, {});
    RunRequest profiled = request;
    profiled.inputs = std::move(inputs);
    profiled.profile = &profile;
    const int64_t start_ns = Now();
    std::vector<Array> results = run(profiled);
    const int64_t duration_ns = Now() - start_ns;
    for (const Profile::Event& event : profile.events) {
      Add("Node", event.node + "_kernel_time", event.start_ns, event.duration_ns,
          Format(R"("op_name": {}, "provider": {}, "input_type_shape": {}, "output_type_shape": {})",
                 JsonString(event.op), JsonString(event.provider), JsonShapes(event.inputs),
                 JsonShapes(event.outputs)));
    }
    Add("Session", "model_run", start_ns, duration_ns, "");
    return results;
  }

  std::string Write() override {
    std::unique_lock lock(os::ProcessMutex());
    const std::vector<std::string> events = std::exchange(events_, {});
    lock.unlock();
    const std::string stem = Stem();
    std::string path = stem + ".json";
    std::FILE* file = os::OpenNewFile(path);
    for (int number = 2; file == nullptr && errno == EEXIST; ++number) {
      path = Format("{}_{}.json", stem, number);
      file = os::OpenNewFile(path);
    }
    if (file == nullptr) FailToWrite(path, errno);
    std::fputs("[", file);
    for (const std::string& event : events)
      std::fprintf(file, "%s\n%s", &event == events.data() ? "" : ",", event.c_str());
    std::fputs("\n]\n", file);
    const bool failed = std::ferror(file) != 0;
    if (std::fclose(file) != 0 || failed) FailToWrite(path, errno);
    return path;
  }

 private:
  static int64_t Now() { return NanosecondsOn<std::chrono::steady_clock>(); }

  [[noreturn]] static void FailToWrite(const std::string& path, int reason) {
    throw FileError(reason, Format("cannot write {}: {}", Quoted{path}, std::generic_category().message(reason)));
  }

  void Add(std::string_view category, std::string_view name, int64_t start_ns, int64_t duration_ns,
           std::string_view arguments) {
    std::string event =
        Format(R"({"cat": "{}", "name": {}, "ph": "X", "pid": {}, "tid": {}, "ts": {}, "dur": {}, "args": {{}}})",
               category, JsonString(name), os::ProcessId(), ThreadNumber(), Microseconds(start_ns - origin_ns_),
               Microseconds(duration_ns), arguments);
    const std::scoped_lock lock(os::ProcessMutex());
    if (events_.size() < Profile::kMaxEvents) events_.push_back(std::move(event));
  }

  std::string Stem() const {
    const int64_t milliseconds = start_time_ns_ / 1'000'000;
    const std::tm local = os::LocalTime(milliseconds / 1000);
    char moment[32] = "";
    std::strftime(moment, sizeof(moment), "%Y-%m-%d_%H-%M-%S", &local);
    return Format("{}_{}_{}", prefix_, std::string_view(moment), ThreeDigits(milliseconds % 1000));
  }

  const std::string prefix_;
  const int64_t start_time_ns_ = NanosecondsOn<std::chrono::system_clock>();
  const int64_t origin_ns_ = Now();
  std::vector<std::string> events_;  // os::ProcessMutex() guards them.
};

}  // namespace

std::shared_ptr<Trace> StartTrace(const std::string& prefix) {
  Require(prefix.find('\0') == std::string::npos, "the profile's prefix {} holds a null character", Quoted{prefix});
  return std::make_shared<ChromeTrace>(prefix);
}

}  // namespace ortolan
