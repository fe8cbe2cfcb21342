#include "session/loader.h"

#include <algorithm>
#include <unordered_set>

#include "base/cpu.h"
#include "base/error.h"
#include "base/lasting_heap.h"
#include "base/os.h"
#include "passes/gradients.h"
#include "passes/memory_order.h"
#include "passes/pipeline.h"
#include "passes/support.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/element_fusion.h"
#include "session/session.h"

namespace ortolan {
namespace {

std::vector<std::unique_ptr<Provider>> ChooseProviders(const SessionOptions& options, const Logger& logger) {
  for (const std::string& name : options.providers) {
    if (name == CpuProvider::kName) continue;
    logger.Log(Severity::kWarning, "the provider {} is not available; there are {}", Quoted{name},
               AvailableProviders());
  }
  std::vector<std::unique_ptr<Provider>> providers;
  providers.push_back(std::make_unique<CpuProvider>(options.precision));
  return providers;
}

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

void Transform(const SessionOptions& options, const Context& context, Loaded& loaded, Graph& graph) {
  Registry registry;
  for (const auto& [name, implementation] : options.custom_operators) {
    registry.Add(loaded.custom_records.emplace_back(name, implementation));
  }
  CheckSupport(graph, registry);
  ExpandGradients(graph, context);
  std::unordered_set<const Buffer*> counted;
  loaded.weight_bytes = WeightBytes(graph, counted);

  const Optimization level = options.optimization;
  Sweeper sweeper(registry, context,
                  {.fold = level >= Optimization::kBasic,
                   .fuse_sizes = level >= Optimization::kExtended,
                   .spare_quantized = level >= Optimization::kLayout,
                   .log = options.fusion_log},
                  static_cast<int64_t>(loaded.weight_bytes));
  if (level >= Optimization::kBasic) {
    Simplify(graph, sweeper);
  } else {
    sweeper.Sweep(graph, {});
  }
  if (level >= Optimization::kExtended) Fuse(graph, sweeper);
  Partition(graph, loaded.providers);
  if (level < Optimization::kLayout) return;
  for (const auto& provider : loaded.providers) provider->Prepare(graph, sweeper);
  if (!options.training) return;
  FuseElements(graph);
  OrderForMemory(graph);
}

}  // namespace

std::vector<std::string> AvailableProviders() { return {std::string(CpuProvider::kName)}; }

Loaded Load(Env& env, const ModelSource& source, const SessionOptions& options, StopToken& stop, Graph& graph,
            void (*after_reading)(Graph&)) {
  Require(options.threads >= 0, "the number of threads cannot be {}", options.threads);
  const Logger logger(options.log_severity.value_or(env.logger().threshold()));
  const Isa isa = ActiveIsa();
  Loaded loaded;
  loaded.threads = std::min(options.threads > 0 ? options.threads : os::UsableCores(), ThreadPool::kMaxThreads);
  loaded.providers = ChooseProviders(options, logger);
  const Context context(&env.pool(), loaded.threads, &stop, LastingHeap());
  try {
    try {
      Signature& signature = loaded.signature = ReadModel(source, graph, context);
      for (size_t i = 0; i < graph.inputs.size(); ++i) FixFreeAxes(options, signature.inputs[i], *graph.inputs[i]);
      if (after_reading != nullptr) after_reading(graph);
      Transform(options, context, loaded, graph);
      for (size_t i = 0; i < graph.outputs().size(); ++i) {
        DeclaredType& type = signature.outputs[i].type;
        if (type.kind == DeclaredType::kUndeclared) type = Declare(graph.outputs()[i]->info);
      }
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
