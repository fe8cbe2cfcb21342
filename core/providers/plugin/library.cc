#include "providers/plugin/library.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/os/os.h"
#include "providers/plugin/library_device.h"
#include "runtime/delegate.h"

namespace ortolan {
namespace {

constexpr std::string_view kForked =
    "it was started before this process was forked, and cannot work in a child: start children with \"spawn\"";

// Copies the library's function table. Members that are newer than the library are null.
OrtolanProvider TableOf(const SharedLibrary& file, const std::string& path) {
  const auto entry = reinterpret_cast<decltype(&OrtolanGetProvider)>(file.Find("OrtolanGetProvider"));
  if (entry == nullptr && file.Find("CreateEpFactories") != nullptr) {
    Refuse("{} is a provider for onnxruntime, whose interface Ortolan does not have", Quoted{path});
  }
  Require(entry != nullptr, "{} is no provider library: it does not export OrtolanGetProvider", Quoted{path});
  const OrtolanProvider* table = entry();
  Require(table != nullptr && table->size >= offsetof(OrtolanProvider, vendor) && table->name != nullptr,
          "{} is no provider library: OrtolanGetProvider gave no table with a name", Quoted{path});
  OrtolanProvider whole{};
  std::memcpy(&whole, table, std::min(table->size, sizeof whole));
  return whole;
}

}  // namespace

Library::Library(const std::string& path, const Logger& logger)
    : path_(path), logger_(logger), file_(path), table_(TableOf(file_, path)), name_(table_.name) {
  logger_.Log(Severity::kVerbose, "{} loaded from {}", name_, Quoted{path_});
}

Library::~Library() {
  if (!Callable()) {
    file_.Abandon();
    return;
  }
  if (open_) table_.close(state_);
  logger_.Log(Severity::kVerbose, "{} unloaded", name_);
}

int Library::CountDevices() {
  if (forks_at_opening_ == kNever && table_.version == ORTOLAN_PROVIDER_VERSION && table_.probe != nullptr) {
    int32_t count = 0;
    OrtolanMessage message{};
    const OrtolanStatus status = table_.probe(&count, &message);
    if (status != ORTOLAN_NOT_IMPLEMENTED) return status == ORTOLAN_OK ? count : 0;
  }
  return Open() ? 0 : device_count_;
}

std::optional<std::string> Library::Open() {
  int64_t never = kNever;
  forks_at_opening_.compare_exchange_strong(never, os::ForkCount());
  // Checked before locking: in a forked child, a thread that no longer exists could hold the lock.
  if (!Callable()) return settled_ && failure_ ? *failure_ : std::string(kForked);
  if (settled_) return failure_;
  const std::scoped_lock lock(opening_);
  if (settled_) return failure_;
  try {
    CheckTable();
    Call([&](OrtolanMessage* message) { return table_.open(&state_, &device_count_, message); });
    open_ = true;
    Require(device_count_ > 0, "it found no device");
    for (int id = 0; id < device_count_ && table_.memory != nullptr; ++id) devices_.push_back(MakeDevice(*this, id));
  } catch (const Error& error) {
    failure_ = error.message();
  }
  settled_ = true;
  return failure_;
}

void Library::CheckTable() const {
  const OrtolanProvider& table = table_;
  Require(table.version == ORTOLAN_PROVIDER_VERSION,
          "{} was built for version {} of the provider interface, but this Ortolan has version {}: {}", Quoted{path_},
          table.version, ORTOLAN_PROVIDER_VERSION,
          table.version > ORTOLAN_PROVIDER_VERSION ? "upgrade Ortolan" : "build the library again");
  Require(table.open && table.close && table.create && table.destroy && table.claim && table.compile && table.run &&
              table.release && (table.memory == nullptr || (table.allocate && table.free && table.copy)),
          "the table of {} lacks functions that every provider needs", Quoted{path_});
}

void Library::Call(PluginCall call) const {
  if (!Callable()) throw ProviderError(Format("{} is not available: {}", name_, kForked));
  OrtolanMessage message;
  message.text[0] = '\0';
  const OrtolanStatus status = call(&message);
  if (status == ORTOLAN_OK) return;
  std::string text(message.text, strnlen(message.text, sizeof(message.text)));
  if (text.empty()) text = Format("the provider failed with status {}, and gave no reason", status);
  switch (status) {
    case ORTOLAN_INVALID_ARGUMENT: throw Error(ErrorCode::kInvalidArgument, text);
    case ORTOLAN_OUT_OF_MEMORY: throw Error(ErrorCode::kOutOfMemory, text);
    default: throw ProviderError(text);
  }
}

bool Library::Callable() const { return !Forked() || (settled_ && table_.survives_fork != 0); }

bool Library::Forked() const {
  const int64_t forks = forks_at_opening_;
  return forks != kNever && forks != os::ForkCount();
}

}  // namespace ortolan
