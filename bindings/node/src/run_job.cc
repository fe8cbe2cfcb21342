#include "run_job.h"

#include <utility>
#include <vector>

#include "values.h"

namespace ortolan::node {
namespace {

int64_t ElementsIn(const std::vector<Array>& values) {
  size_t elements = 0;
  for (const Array& value : values) {
    if (value.kind() == Array::Kind::kTensor) elements += value.size();
    if (value.kind() == Array::Kind::kSequence) elements += ElementsIn(value.parts());
    if (value.kind() == Array::Kind::kMap) elements += value.part(0).size();
  }
  return static_cast<int64_t>(elements);
}

// Records the duration of one run in its session's pace, however the run ends.
class Timed {
 public:
  explicit Timed(const PendingRun& run) : pace_(*run.pace), elements_(ElementsIn(run.request.inputs)) {}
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
  explicit RunJob(PendingRun run) : run_(std::move(run)) {}

  void Compute(StopToken& stop) override {
    // If the session was released meanwhile, it is freed here, and not by the event loop.
    PendingRun run = std::move(run_);
    const Timed timed(run);
    run.request.stop = &stop;
    outputs_ = run.session.Run(run.request);
  }

  Napi::Value Result(Napi::Env env) override {
    return WriteList(env, outputs_, [env](const Array& value) { return WriteValue(env, value); });
  }

 private:
  PendingRun run_;
  std::vector<Array> outputs_;
};

}  // namespace

std::shared_ptr<Job> MakeRunJob(PendingRun run) { return std::make_shared<RunJob>(std::move(run)); }

Napi::Value RunIfQuick(Napi::Env env, const PendingRun& run) {
  if (!run.pace->IsQuickFor(ElementsIn(run.request.inputs))) return {};
  // `run` keeps its inputs, so nothing writes over them, and a job can start from them again.
  RunJob attempt(run);
  try {
    StopToken at_first_poll(nullptr, {[](void* /*argument*/) { return true; }});
    attempt.Compute(at_first_poll);
  } catch (const std::exception&) {
    return {};
  }
  return attempt.Result(env);
}

}  // namespace ortolan::node
