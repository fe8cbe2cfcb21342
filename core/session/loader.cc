#include "session/loader.h"

#include <algorithm>
#include <unordered_set>

#include "base/cpu/cpu.h"
#include "base/cpu/subnormals.h"
#include "base/error.h"
#include "base/memory/lasting_heap.h"
#include "base/os/os.h"
#include "graph/built.h"
#include "passes/autodiff/gradients.h"
#include "passes/canonical/atan2.h"
#include "passes/canonical/half_precision.h"
#include "passes/canonical/seeds.h"
#include "passes/engine/support.h"
#include "passes/memory_order.h"
#include "passes/pipeline.h"
#include "passes/rules.h"
#include "providers/cpu/rules/element_fusion.h"
#include "session/declared_shapes.h"

namespace ortolan {
namespace {

constexpr std::string_view kStrictShapes = "session.strict_shape_type_inference";

void FixFreeAxes(const SessionOptions& options, Port& input, Edge& edge) {
  if (!input.type.shape || !edge.info.shape) return;
  for (size_t index = 0; index < input.type.shape->size(); ++index) {
    DeclaredType::Axis& axis = (*input.type.shape)[index];
    const auto apply = [&](const std::map<std::string, int64_t>& sizes, const std::string& key) {
      const auto found = sizes.find(key);
      if (key.empty() || found == sizes.end() || axis.size) return;
      Require(found->second >= 0, "the free dimension {} cannot be {}", Quoted{key}, found->second);
      (*edge.info.shape)[index] = *(axis.size = found->second);
    };
    apply(options.sizes_by_name, axis.name);
    apply(options.sizes_by_denotation, axis.denotation);
  }
}

size_t WeightBytes(const Graph& graph, std::unordered_set<const Buffer*>& counted) {
  size_t bytes = 0;
  const auto count = [&](const Tensor& tensor) {
    if (counted.insert(&tensor.buffer()).second) bytes += tensor.buffer().capacity();
  };
  for (const Node& node : graph.nodes) {
    for (const Edge* edge : node.inputs) {
      if (edge != nullptr && edge->constant) count(edge->constant);
    }
    for (const Attribute& attribute : node.attributes.all()) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.data)) count(*tensor);
    }
    for (const Body& body : node.bodies) bytes += WeightBytes(*body.graph, counted);
  }
  return bytes;
}

void Normalize(Graph& graph, Sweeper& sweeper, Optimization level) {
  if (level >= Optimization::kBasic) {
    Simplify(graph, sweeper);
  } else {
    sweeper.Sweep(graph, {});
  }
}

void Transform(const SessionOptions& options, const Context& context, Loaded& loaded, Graph& graph) {
  Registry registry;
  for (const auto& [name, implementation] : options.custom_operators) {
    registry.Add(loaded.custom_records.emplace_back(name, implementation));
  }
  CheckSupport(graph, registry);
  if constexpr (IsBuilt(kGradient)) ExpandGradients(graph, context);
  std::unordered_set<const Buffer*> counted;
  loaded.weight_bytes = WeightBytes(graph, counted);

  const Optimization level = options.optimization;
  const Providers& providers = loaded.providers;
  const auto weight_bytes = static_cast<int64_t>(loaded.weight_bytes);
  Sweeper::Settings settings{.fold = level >= Optimization::kBasic,
                             .fuse_sizes = false,
                             .spare_quantized = level >= Optimization::kLayout,
                             .spare_halves = options.half_results != HalfResults::kRounded,
                             .log = options.fusion_log};
  SeedRandomNodes(graph);
  Sweeper unfolding(registry, context, {.fold = false, .log = options.fusion_log}, weight_bytes);
  if (options.HasEntry(kStrictShapes)) {
    unfolding.Sweep(graph, {});
    RequireDeclaredShapes(graph, loaded.signature);
  }
  if constexpr (IsBuilt("Atan")) RestoreAtan2(graph, unfolding);
  // Delegates choose while the graph is still standard ONNX.
  if (!providers.delegates.empty()) {
    Sweeper standard(registry, context, settings, weight_bytes);
    Normalize(graph, standard, level);
    ListNodes(graph, *providers.cpu, loaded.assignments);
    Partition(graph, providers.delegates, context, loaded.assignments);
  }
  settings.fuse_sizes = level >= Optimization::kExtended;
  Sweeper sweeper(registry, context, settings, weight_bytes);
  Normalize(graph, sweeper, level);
  if (providers.delegates.empty()) ListNodes(graph, *providers.cpu, loaded.assignments);
  if (!options.cpu_may_take_rest) RequireNoneOnCpu(providers, loaded.assignments);
  if (options.half_results == HalfResults::kWide) {
    sweeper.FoldHalves();
    if (WidenHalves(graph, context)) Normalize(graph, sweeper, level);
  }

  // Each of these applies from the level at which onnxruntime has it.
  const auto sweep_on_request = [&](std::string_view key, Optimization least, Rules rules) {
    if (level >= least && options.HasEntry(key)) sweeper.Sweep(graph, rules);
  };
  sweep_on_request("optimization.enable_cast_chain_elimination", Optimization::kBasic, CastChainRules());
  if (level >= Optimization::kExtended) Fuse(graph, sweeper);
  sweep_on_request("optimization.enable_gelu_approximation", Optimization::kExtended, GeluApproximationRules());
  GiveRestTo(*providers.cpu, graph);
  if (level >= Optimization::kLayout) {
    providers.cpu->Prepare(graph, sweeper);
    if constexpr (IsBuilt(kGradient)) {
      if (options.training) {
        FuseElements(graph);
        OrderForMemory(graph);
      }
    }
  }
  sweep_on_request("session.enable_quant_qdq_cleanup", Optimization::kExtended, QuantizationCleanupRules());
  if (providers.HaveDevice()) loaded.direct_outputs = InsertCopies(graph, context);
}

}  // namespace

Loaded Load(Env& env, const ModelSource& source, const SessionOptions& options, StopToken& stop, Graph& graph,
            const std::function<void(Graph&)>& after_reading) {
  Require(options.threads >= 0, "the number of threads cannot be {}", options.threads);
  const Logger logger(options.log_severity.value_or(env.logger().threshold()));
  const Isa isa = ActiveIsa();
  Loaded loaded;
  loaded.threads = std::min(options.threads > 0 ? options.threads : os::UsableCores(), ThreadPool::kMaxThreads);
  loaded.subnormals_as_zero = options.HasEntry("session.set_denormal_as_zero");
  loaded.providers = ChooseProviders(env, options, loaded.threads, logger);
  const Context context(&env.pool(), loaded.threads, &stop, LastingHeap());
  try {
    try {
      ModelSource to_read = source;
      to_read.read_inner_values = options.HasEntry(kStrictShapes);
      Signature& signature = loaded.signature = ReadModel(to_read, graph, context);
      for (size_t i = 0; i < graph.inputs.size(); ++i) FixFreeAxes(options, signature.inputs[i], *graph.inputs[i]);
      if (after_reading) after_reading(graph);
      const SubnormalScope as_in_a_run(SubnormalMode::For(loaded.subnormals_as_zero));
      Transform(options, context, loaded, graph);
      CompleteOutputTypes(graph, signature);
    } catch (const Error& error) {
      // What would be a caller's mistake in a run is the model's own here.
      if (error.code() == ErrorCode::kInvalidArgument) throw Error(ErrorCode::kInvalidGraph, error.message());
      throw;
    }
  } catch (...) {
    RethrowWithContext(source.path ? Format("cannot load {}", Quoted{*source.path}) : "cannot load the model");
  }
  logger.Log(Severity::kVerbose, "loaded a model of {} steps, for {} threads and {}", graph.nodes.size(),
             loaded.threads, Name(isa));
  return loaded;
}

}  // namespace ortolan
