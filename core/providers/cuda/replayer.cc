#include "providers/cuda/replayer.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/log.h"

namespace ortolan::cuda {
namespace {

// Enough for a few sizes of input, or for buffers that take turns. Each graph holds the memory of a whole run.
constexpr size_t kMostSeen = 8;

std::string KeyOf(std::span<const Tensor> inputs) {
  std::string key;
  const auto add = [&](const auto& value) { key.append(reinterpret_cast<const char*>(&value), sizeof value); };
  for (const Tensor& input : inputs) {
    add(input.rank());
    std::ranges::for_each(input.shape(), add);
    if (input.device() != nullptr) {
      add(input.raw());
    } else {
      key.append(reinterpret_cast<const char*>(input.raw()), input.bytes());
    }
  }
  return key;
}

// Asks for the outputs, and fills those on the host. Returns whether the others lie where they did before.
bool LieAsBefore(const std::vector<Tensor>& before, Results& results) {
  bool same = true;
  for (size_t output = 0; output < before.size(); ++output) {
    const Tensor& earlier = before[output];
    Tensor now = results.Get(output, earlier.type(), earlier.shape());
    if (now.device() != nullptr) {
      same &= now.raw() == earlier.raw();
    } else if (now.size() > 0) {
      std::memcpy(now.raw(), earlier.raw(), now.bytes());
    }
  }
  return same;
}

}  // namespace

void Replayer::Run(std::span<const Tensor> inputs, Results& results, Queueing queue) {
  const std::scoped_lock lock(mutex_);
  if (stream_ == nullptr) stream_ = std::make_unique<Stream>(gpu_);
  try {
    RunOnStream(inputs, results, queue);
  } catch (...) {
    stream_.reset();
    seen_.clear();
    throw;
  }
}

void Replayer::RunOnStream(std::span<const Tensor> inputs, Results& results, Queueing queue) {
  std::string key = KeyOf(inputs);
  const auto seen = std::ranges::find_if(
      seen_, [&](const Seen& each) { return each.inputs == key && LieAsBefore(each.outputs, results); });
  if (seen != seen_.end()) {
    seen_.splice(seen_.begin(), seen_, seen);
    if (seen->recording == nullptr && records_) Record(*seen, queue);
    if (seen->recording != nullptr) {
      stream_->Replay(*seen->recording);
      return stream_->Finish();
    }
  }
  const int64_t downloads = stream_->downloads();
  queue(*stream_);
  stream_->Finish();
  stream_->Settle();
  // If the host read a value that the device computed, two runs with equal keys may differ, so neither can be replayed.
  if (seen != seen_.end() || stream_->downloads() != downloads) return;
  std::vector<Tensor> outputs = results.tensors();
  for (Tensor& output : outputs) output = output.device() != nullptr ? output : output.Clone();
  seen_.push_front({std::move(key), std::move(outputs)});
  if (seen_.size() > kMostSeen) seen_.pop_back();
}

void Replayer::Record(Seen& seen, Queueing queue) {
  auto recording = std::make_unique<Stream::Recording>(gpu_);
  try {
    stream_->Record(*recording, [&] { queue(*stream_); });
    seen.recording = std::move(recording);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kStopped) throw;
    // Another thread can spoil a capture by waiting for the device, and a graph needs memory of its own.
    records_ = false;
    Logger(Severity::kWarning).Log(Severity::kWarning, "enable_cuda_graph is given up: {}", error.message());
  }
}

}  // namespace ortolan::cuda
