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

int64_t ElementsIn(const std::vector<Value>& values) {
  int64_t elements = 0;
  for (const Value& value : values) {
    if (value.is_tensor()) elements += value.tensor().size();
    if (value.kind() == Value::Kind::kSequence) elements += ElementsIn(value.items());
    if (value.kind() == Value::Kind::kMap) elements += value.keys().size();
  }
  return elements;
}

// Tells a session's pace of one run, however that ends.
class Timed {
 public:
  explicit Timed(const RunRequest& request) : pace_(*request.pace), elements_(ElementsIn(request.inputs)) {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed() { pace_.Record(elements_, std::chrono::steady_clock::now() - start_); }

 private:
  Pace& pace_;
  int64_t elements_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class RunJob final : public Job {
 public:
  explicit RunJob(RunRequest request) : request_(std::move(request)) {}

  void Compute(StopToken& stop) override {
    // If the session was released meanwhile, it is freed here, and not by the event loop.
    RunRequest request = std::move(request_);
    const Timed timed(request);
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

 private:
  RunRequest request_;
  std::vector<Value> outputs_;
  Profile profile_;
};

}  // namespace

std::shared_ptr<Job> MakeRunJob(RunRequest request) { return std::make_shared<RunJob>(std::move(request)); }

Napi::Value RunIfQuick(Napi::Env env, const RunRequest& request) {
  if (!request.pace->IsQuickFor(ElementsIn(request.inputs))) return {};
  // The request keeps its inputs, so nothing writes over them, and a job can start from them again.
  RunJob attempt(request);
  try {
    StopToken at_first_poll(nullptr, {[](void* /*argument*/) { return true; }});
    attempt.Compute(at_first_poll);
  } catch (const std::exception&) {
    return {};
  }
  return attempt.Result(env);
}

}  // namespace ortolan::node
