// The functions that lib/native.d.ts declares. lib/ checks what users pass, so that this can stay thin.

#include <napi.h>

#include <memory>
#include <new>
#include <optional>
#include <string>

#include "load_job.h"
#include "ortolan/host.h"
#include "run_job.h"
#include "scheduler.h"
#include "session_ref.h"
#include "values.h"

namespace ortolan::node {
namespace {

const char* NameOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kFail: break;
    case ErrorCode::kInvalidArgument: return "ORTOLAN_INVALID_ARGUMENT";
    case ErrorCode::kNoSuchFile: return "ORTOLAN_NO_SUCH_FILE";
    case ErrorCode::kInvalidProtobuf: return "ORTOLAN_INVALID_PROTOBUF";
    case ErrorCode::kInvalidGraph: return "ORTOLAN_INVALID_GRAPH";
    case ErrorCode::kNotImplemented: return "ORTOLAN_NOT_IMPLEMENTED";
    case ErrorCode::kOutOfMemory: return "ORTOLAN_OUT_OF_MEMORY";
    case ErrorCode::kStopped: return "ORTOLAN_STOPPED";
  }
  return "ORTOLAN_FAIL";
}

[[noreturn]] void Throw(Napi::Env env, const char* code, const std::string& message) {
  Napi::Error error = Napi::Error::New(env, message);
  error.Set("code", code);
  throw Napi::Error(std::move(error));
}

// One for the main thread and one for each worker that loads the addon.
class Addon : public Napi::Addon<Addon> {
 public:
  Addon(Napi::Env /*env*/, Napi::Object exports) {
    DefineAddon(exports, {
                             InstanceMethod<&Addon::Guarded<&Addon::Open>>("open"),
                             InstanceMethod<&Addon::Guarded<&Addon::Close>>("close"),
                             InstanceMethod<&Addon::Guarded<&Addon::Providers>>("providers"),
                             InstanceMethod<&Addon::Guarded<&Addon::Registered>>("registeredProviders"),
                             InstanceMethod<&Addon::Guarded<&Addon::Register>>("registerLibrary"),
                             InstanceMethod<&Addon::Guarded<&Addon::Unregister>>("unregisterLibrary"),
                             InstanceMethod<&Addon::Guarded<&Addon::Assignments>>("assignments"),
                             InstanceMethod<&Addon::Guarded<&Addon::Load>>("load"),
                             InstanceMethod<&Addon::Guarded<&Addon::Run>>("run"),
                             InstanceMethod<&Addon::Guarded<&Addon::Collect>>("collect"),
                             InstanceMethod<&Addon::Guarded<&Addon::Abandon>>("abandon"),
                             InstanceMethod<&Addon::Guarded<&Addon::Release>>("release"),
                             InstanceMethod<&Addon::Guarded<&Addon::StartProfiling>>("startProfiling"),
                             InstanceMethod<&Addon::Guarded<&Addon::EndProfiling>>("endProfiling"),
                         });
  }

 private:
  using Call = const Napi::CallbackInfo&;

  // node-addon-api passes only its own exceptions on to JavaScript. Any other would end the process.
  template <auto kMethod>
  Napi::Value Guarded(Call call) {
    try {
      return (this->*kMethod)(call);
    } catch (const Napi::Error&) {
      throw;
    } catch (const ProviderError& error) {
      Throw(call.Env(), "ORTOLAN_PROVIDER_FAILED", error.message());
    } catch (const FileError& error) {
      Napi::Error thrown = Napi::Error::New(call.Env(), error.message());
      thrown.Set("errno", Napi::Number::New(call.Env(), error.number()));
      throw Napi::Error(std::move(thrown));
    } catch (const Error& error) {
      Throw(call.Env(), NameOf(error.code()), error.message());
    } catch (const std::bad_alloc&) {
      Throw(call.Env(), NameOf(ErrorCode::kOutOfMemory), "out of memory");
    } catch (const std::exception& error) {
      Throw(call.Env(), NameOf(ErrorCode::kFail), error.what());
    }
  }

  Napi::Value Open(Call call) {
    scheduler_.emplace(call[0].As<Napi::Function>());
    // A terminated worker has no exit event. Hooks run last to first, so this one precedes the channel's closing.
    call.Env().AddCleanupHook([this] { ShutDown(); });
    return {};
  }

  Napi::Value Close(Call /*call*/) {
    ShutDown();
    return {};
  }

  Napi::Value Providers(Call call) {
    return WriteList(call.Env(), host_->environment().AvailableProviders(),
                     [](const ProviderInfo& each) { return each.name; });
  }

  Napi::Value Registered(Call call) { return WriteList(call.Env(), host_->environment().RegisteredProviders()); }

  Napi::Value Register(Call call) {
    host_->environment().RegisterProviderLibrary(ReadString(call[0]), ReadString(call[1]));
    return {};
  }

  Napi::Value Unregister(Call call) {
    host_->environment().UnregisterProviderLibrary(ReadString(call[0]));
    return {};
  }

  Napi::Value Assignments(Call call) { return WriteAssignments(call.Env(), SessionRef::Unwrap(call[0]).Get()); }

  Napi::Value Load(Call call) {
    return Napi::Value::From(call.Env(), scheduler().Submit(MakeLoadJob(*host_, call[0].As<Napi::Object>())));
  }

  Napi::Value Run(Call call) {
    Scheduler& jobs = scheduler();
    const SessionRef& ref = SessionRef::Unwrap(call[0]);
    const auto read_fetch = [](const Napi::Value& index) {
      return OutputRequest{static_cast<size_t>(ReadInteger(index))};
    };
    PendingRun run{ref.Get(), ref.pace(), {ReadList(call[1], ReadValue), ReadList(call[2], read_fetch)}};
    if (const Napi::Value ran = RunIfQuick(call.Env(), run); !ran.IsEmpty()) return ran;
    return Napi::Value::From(call.Env(), jobs.Submit(MakeRunJob(std::move(run))));
  }

  Napi::Value Collect(Call call) { return scheduler().Take(ReadInteger(call[0]))->Collect(call.Env()); }

  Napi::Value Abandon(Call call) {
    if (scheduler_) scheduler_->Take(ReadInteger(call[0]))->Stop();
    return {};
  }

  Napi::Value Release(Call call) {
    SessionRef::Unwrap(call[0]).Release(call.Env());
    return {};
  }

  Napi::Value StartProfiling(Call call) {
    SessionRef::Unwrap(call[0]).Get().StartProfiling(ReadString(call[1]));
    return {};
  }

  Napi::Value EndProfiling(Call call) {
    return Napi::Value::From(call.Env(), SessionRef::Unwrap(call[0]).Get().EndProfiling());
  }

  Scheduler& scheduler() {
    if (!scheduler_) throw Error(ErrorCode::kStopped, "this thread is exiting");
    return *scheduler_;
  }

  // Nothing asynchronous can finish once a thread is exiting, so its sessions go along with its hold on the Env.
  void ShutDown() {
    scheduler_.reset();
    host_->Retire();
    host_->CloseSessions();
  }

  std::shared_ptr<Host> host_ = Host::Create();
  std::optional<Scheduler> scheduler_;
};

}  // namespace

NODE_API_NAMED_ADDON(ortolan, Addon)

}  // namespace ortolan::node
