#pragma once

#include <napi.h>

#include <cstdint>
#include <memory>
#include <utility>

#include "ortolan/host.h"
#include "pace.h"

namespace ortolan::node {

// A session as JavaScript holds it. It reports its size to the garbage collector, which would otherwise free it late.
class SessionRef {
 public:
  static Napi::Value Wrap(Napi::Env env, Host& host, InferenceSession session) {
    auto ref = std::unique_ptr<SessionRef>(new SessionRef(host, std::move(session)));
    const auto external = Napi::External<SessionRef>::New(env, ref.get(), [](Napi::Env env, SessionRef* collected) {
      collected->Release(env);
      delete collected;
    });
    Napi::MemoryManagement::AdjustExternalMemory(env, ref.release()->bytes_);
    return external;
  }

  static SessionRef& Unwrap(const Napi::Value& external) { return *external.As<Napi::External<SessionRef>>().Data(); }

  InferenceSession Get() const { return handle_.Get(); }
  const std::shared_ptr<Pace>& pace() const { return pace_; }

  void Release(Napi::Env env) {
    handle_.Close();
    Napi::MemoryManagement::AdjustExternalMemory(env, -std::exchange(bytes_, 0));
  }

 private:
  static constexpr int64_t kBytesBesidesWeights = 64 << 10;

  SessionRef(Host& host, InferenceSession session)
      : bytes_(static_cast<int64_t>(session.weight_bytes()) + kBytesBesidesWeights),
        handle_(host, std::move(session)) {}

  int64_t bytes_;
  Host::Handle handle_;
  std::shared_ptr<Pace> pace_ = std::make_shared<Pace>();
};

}  // namespace ortolan::node
