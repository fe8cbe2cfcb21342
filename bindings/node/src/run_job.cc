#include "run_job.h"

#include <utility>

#include "values.h"

namespace ortolan::node {
namespace {

Napi::Value WriteEvent(Napi::Env env, const Profile::Event& event) {
  auto object = Napi::Object::New(env);
  object.Set("node", event.node);
  object.Set("op", event.op);
  object.Set("provider", event.provider);
  object.Set("inputs", WriteList(env, event.inputs));
  object.Set("outputs", WriteList(env, event.outputs));
  object.Set("startNs", event.start_ns);
  object.Set("durationNs", event.duration_ns);
  return object;
}

class RunJob final : public Job {
 public:
  explicit RunJob(RunRequest request) : request_(std::move(request)) {}

 private:
  void Compute(StopToken& stop) override {
    // If the session was released meanwhile, it is freed here, and not by the event loop.
    RunRequest request = std::move(request_);
    const std::vector<Value> all =
        request.session->Run(std::move(request.inputs), stop, request.profiled ? &profile_ : nullptr);
    for (const int64_t position : request.fetches) outputs_.push_back(all.at(position));
  }

  Napi::Value Result(Napi::Env env) override {
    auto ran = Napi::Object::New(env);
    ran.Set("outputs", WriteList(env, outputs_, [env](const Value& value) { return WriteValue(env, value); }));
    if (!profile_.events.empty()) {
      ran.Set("events", WriteList(env, profile_.events, [env](const auto& event) { return WriteEvent(env, event); }));
    }
    return ran;
  }

  RunRequest request_;
  std::vector<Value> outputs_;
  Profile profile_;
};

}  // namespace

std::shared_ptr<Job> MakeRunJob(RunRequest request) { return std::make_shared<RunJob>(std::move(request)); }

}  // namespace ortolan::node
