#include "providers/cuda/region.h"

#include "base/log.h"
#include "base/stop_token.h"
#include "onnx/reader.h"
#include "ops/common/tensors.h"
#include "passes/inference.h"
#include "passes/pipeline.h"
#include "providers/cuda/fusions.h"
#include "providers/cuda/ops/catalog.h"

namespace ortolan::cuda {
namespace {

Tensor Borrowed(const OrtolanTensor& tensor, const Device* device) {
  return Tensor::Borrow(ToDataType(tensor.type), Shape(tensor.shape, tensor.shape + tensor.rank), tensor.data, nullptr,
                        device);
}

// Gives the bytes of its weights, which stay the caller's.
int64_t Read(const OrtolanGraph& excerpt, Graph& graph) {
  ModelSource source{.bytes = {{static_cast<const std::byte*>(excerpt.onnx), excerpt.onnx_size}},
                     .copy_initializers = false};
  size_t bytes = excerpt.onnx_size;
  for (const OrtolanWeight& weight : std::span(excerpt.weights, excerpt.weight_count)) {
    bytes += (source.initializers[weight.name] = Borrowed(weight.tensor, nullptr)).bytes();
  }
  ReadModel(source, graph, Context());
  return static_cast<int64_t>(bytes);
}

std::optional<std::string> ReasonToDecline(Node& node, const Registry& registry, ShapeArithmetic& arithmetic) {
  const Operator* record = registry.Find(node.op);
  if (record == nullptr) return Format("{} has no CUDA kernel", node.op);
  try {
    Bind(node, *record);
    InferOutputs(node);
  } catch (const Error& error) {
    return error.message();
  }
  if (arithmetic.Admits(node)) return std::nullopt;
  const Implementation implementation(node);
  return implementation ? std::nullopt : std::optional(implementation.reason);
}

}  // namespace

std::vector<std::optional<std::string>> ReasonsToDecline(const OrtolanGraph& offer) {
  Graph graph;
  Read(offer, graph);
  const Registry registry;
  ShapeArithmetic arithmetic;
  std::vector<std::optional<std::string>> reasons;
  for (Node& node : graph.nodes) reasons.push_back(ReasonToDecline(node, registry, arithmetic));
  return reasons;
}

// The caller's memory for the outputs of one run.
class Region::Results {
 public:
  Results(const Region& region, const OrtolanRun& run)
      : region_(region), run_(run), tensors_(region.borders_.output_on_host.size()) {}

  Tensor Get(size_t output, DataType type, const Shape& shape) {
    if (tensors_[output]) return tensors_[output];
    void* data = nullptr;
    const OrtolanStatus status =
        run_.output(run_.host, output, shape.data(), static_cast<int32_t>(shape.size()), &data);
    if (status != ORTOLAN_OK) throw CallerFailed{status};
    const Device* device = region_.borders_.output_on_host[output] != 0 ? nullptr : &region_.gpu_;
    return tensors_[output] = Tensor::Borrow(type, shape, data, nullptr, device);
  }

  // Copies a value that was not made in place.
  void Deliver(const RunContext& context, size_t output, const Tensor& value) {
    const Tensor result = Get(output, value.type(), value.shape());
    if (result.raw() == value.raw() && value.dense()) return;
    if (result.device() != nullptr) return Copy(context.stream, value, result);
    ortolan::Copy(context, value, result);
  }

 private:
  const Region& region_;
  const OrtolanRun& run_;
  std::vector<Tensor> tensors_;
};

Region::Region(Gpu& gpu, const Settings& settings, const OrtolanGraph& excerpt) : gpu_(gpu), settings_(settings) {
  Graph graph;
  const int64_t weight_bytes = Read(excerpt, graph);
  Registry registry;
  AddFusedOperators(registry);
  const Context context;
  Sweeper sweeper(registry, context, {.fold = settings.simplify, .fuse_sizes = settings.fuse}, weight_bytes);
  if (settings.simplify) {
    Simplify(graph, sweeper);
  } else {
    sweeper.Sweep(graph, {});
  }
  FuseBufferedAttention(graph);
  if (settings.fuse) {
    Fuse(graph, sweeper);
    FuseForDevice(graph, sweeper);
  }
  borders_ = Place(graph, gpu);
  program_.emplace(graph, /*outputs_escape=*/false);
  Logger().Log(Severity::kVerbose, "CUDA runs a region with {} copies to the host on the way:\n{}", borders_.downloads,
               graph);
}

void Region::Run(const OrtolanRun& run) {
  // After a failure neither goes back, and the frame, whose values lie in the stream's arena, ends first.
  std::unique_ptr<Stream> stream = gpu_.idle_streams().Take();
  if (stream == nullptr) stream = std::make_unique<Stream>(gpu_);
  std::unique_ptr<Frame> frame = idle_frames_.Take();
  if (frame == nullptr) frame = std::make_unique<Frame>(*program_);

  Results results(*this, run);
  const auto result = [&](size_t output, DataType type, const Shape& shape) {
    return results.Get(output, type, shape);
  };
  const auto should_stop = [](void* argument) {
    const auto& asked = *static_cast<const OrtolanRun*>(argument);
    return asked.should_stop(asked.host) != 0;
  };
  StopToken stop(nullptr, {should_stop, const_cast<OrtolanRun*>(&run)});
  const RunContext context = {{nullptr, 1, &stop, Heap()}, *stream, settings_, result};

  std::vector<Value> inputs, outputs(borders_.output_on_host.size());
  for (size_t input = 0; input < run.input_count; ++input) {
    inputs.emplace_back(Borrowed(run.inputs[input], borders_.input_on_host[input] != 0 ? nullptr : &gpu_));
  }
  frame->Run(context, nullptr, inputs, {}, outputs);
  for (size_t output = 0; output < outputs.size(); ++output) results.Deliver(context, output, outputs[output].tensor());
  outputs.clear();
  stream->Finish();

  stream->arena().Settle();
  idle_frames_.Put(std::move(frame));
  gpu_.idle_streams().Put(std::move(stream));
}

}  // namespace ortolan::cuda
