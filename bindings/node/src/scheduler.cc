#include "scheduler.h"

#include <bit>
#include <utility>

#include "ortolan/error.h"

namespace ortolan::node {

Scheduler::Scheduler(const Napi::Function& listener)
    : env_(listener.Env()),
      channel_(Channel::New(env_, listener, "ortolan", /*maxQueueSize=*/0, /*initialThreadCount=*/1)),
      runners_([this](int64_t ticket) { channel_.NonBlockingCall(std::bit_cast<void*>(ticket)); }) {
  channel_.Unref(env_);
}

Scheduler::~Scheduler() {
  for (const auto& [ticket, job] : jobs_) job->Stop();
}

int64_t Scheduler::Submit(std::shared_ptr<Job> job) {
  const int64_t ticket = ++last_ticket_;
  runners_.Add(ticket, job);
  if (jobs_.empty()) channel_.Ref(env_);
  jobs_.emplace(ticket, std::move(job));
  return ticket;
}

std::shared_ptr<Job> Scheduler::Take(int64_t ticket) {
  const auto entry = jobs_.extract(ticket);
  if (entry.empty()) throw Error(ErrorCode::kInvalidArgument, "there is no job " + std::to_string(ticket));
  if (jobs_.empty()) channel_.Unref(env_);
  return std::move(entry.mapped());
}

void Scheduler::Announce(Napi::Env env, Napi::Function listener, std::nullptr_t* /*context*/, void* ticket) {
  if (env == nullptr) return;
  const napi_value argument = Napi::Number::New(env, static_cast<double>(std::bit_cast<int64_t>(ticket)));
  // This fails only in a worker that is being terminated, where nobody is left to tell.
  napi_call_function(env, env.Undefined(), listener, 1, &argument, nullptr);
}

}  // namespace ortolan::node
