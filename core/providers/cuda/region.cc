#include "providers/cuda/region.h"

#include "base/log.h"
#include "ortolan/stop_token.h"
#include "passes/canonical/half_precision.h"
#include "passes/rules.h"
#include "providers/cuda/excerpt.h"
#include "providers/cuda/fusions.h"

namespace ortolan::cuda {

Region::Region(Gpu& gpu, const Settings& settings, const OrtolanGraph& excerpt) : gpu_(gpu), settings_(settings) {
  Graph graph;
  const int64_t weight_bytes = ReadExcerpt(excerpt, graph);
  Registry registry;
  AddFusedOperators(registry);
  const Context context;
  const bool widens = !settings.narrow_activations;
  Sweeper sweeper(registry, context, {.fold = settings.simplify, .fuse_sizes = settings.fuse, .defer_halves = widens},
                  weight_bytes);
  const auto normalize = [&] { settings.simplify ? Simplify(graph, sweeper) : sweeper.Sweep(graph); };
  normalize();
  sweeper.FoldHalves();
  if (widens && WidenHalves(graph, context)) normalize();
  FuseBufferedAttention(graph);
  VerifyAfter("fuse buffered attention", graph);
  if (settings.fuse) {
    for (const RuleSets& rules : {kPatternFusions, kProductFusions, RuleSets{DeviceRules}}) {
      sweeper.Sweep(graph, rules);
      VerifyAfter("fuse for the device", graph);
    }
  }
  borders_ = Place(graph, gpu);
  VerifyAfter("place on the device", graph);
  program_.emplace(graph, /*outputs_escape=*/false);
  Logger().Log(Severity::kVerbose, "CUDA runs a region with {} copies to the host on the way:\n{}", borders_.downloads,
               graph);
}

void Region::Run(const OrtolanRun& run) {
  std::vector<Tensor> inputs;
  for (size_t input = 0; input < run.input_count; ++input) {
    inputs.push_back(Borrowed(run.inputs[input], borders_.input_on_host[input] != 0 ? nullptr : &gpu_));
  }
  Results results(run, gpu_, borders_.output_on_host);
  if (settings_.replays) {
    return replayer_.Run(inputs, results, [&](Stream& stream) { Enqueue(stream, run, inputs, results); });
  }
  // After a failure the stream is not returned to the pool.
  std::unique_ptr<Stream> stream = gpu_.idle_streams().Take();
  if (stream == nullptr) stream = std::make_unique<Stream>(gpu_);
  Enqueue(*stream, run, inputs, results);
  stream->Finish();
  stream->Settle();
  gpu_.idle_streams().Put(std::move(stream));
}

void Region::Enqueue(Stream& stream, const OrtolanRun& run, std::span<const Tensor> inputs, Results& results) {
  // After a failure the frame is destroyed here, before the stream's arena that holds its values.
  std::unique_ptr<Frame> frame = idle_frames_.Take();
  if (frame == nullptr) frame = std::make_unique<Frame>(*program_);
  const auto result = [&](size_t output, DataType type, const Shape& shape) {
    return results.Get(output, type, shape);
  };
  const auto should_stop = [](void* argument) {
    const auto& asked = *static_cast<const OrtolanRun*>(argument);
    return asked.should_stop(asked.host) != 0;
  };
  StopToken stop(nullptr, {should_stop, const_cast<OrtolanRun*>(&run)});
  const RunContext context = {{nullptr, 1, &stop, Heap()}, stream, settings_, result};
  std::vector<Value> values(inputs.begin(), inputs.end()), outputs(borders_.output_on_host.size());
  frame->Run(context, nullptr, values, {}, outputs);
  for (size_t output = 0; output < outputs.size(); ++output) results.Deliver(context, output, outputs[output].tensor());
  idle_frames_.Put(std::move(frame));
}

}  // namespace ortolan::cuda
