#include "session/loader.h"

#include <algorithm>

#include "base/cpu/cpu.h"
#include "base/cpu/subnormals.h"
#include "base/error.h"
#include "base/memory/lasting_heap.h"
#include "session/declared_shapes.h"
#include "session/passes.h"

namespace ortolan {
namespace {

constexpr ConfigKey kStrictShapes = "session.strict_shape_type_inference";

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

}  // namespace

Loaded Load(const ModelSource& source, const SessionOptions& options, StopToken& stop, Graph& graph,
            const std::function<void(Graph&)>& after_reading) {
  Env& env = options.environment.env();
  const Isa isa = ActiveIsa();
  Loaded loaded;
  loaded.threads = options.threads;
  loaded.subnormals_as_zero = options.HasEntry("session.set_denormal_as_zero");
  loaded.providers = ChooseProviders(options);
  const Context context(&env.pool(), loaded.threads, &stop, LastingHeap());
  try {
    try {
      ModelSource to_read = source;
      to_read.read_inner_values = options.HasEntry(kStrictShapes);
      Signature& signature = loaded.signature = ReadModel(to_read, graph, context);
      for (size_t i = 0; i < graph.inputs.size(); ++i) FixFreeAxes(options, signature.inputs[i], *graph.inputs[i]);
      if (after_reading) after_reading(graph);
      const SubnormalScope as_in_a_run(SubnormalMode::For(loaded.subnormals_as_zero));
      RunPasses(options, context, loaded, graph);
      CompleteOutputTypes(graph, signature);
    } catch (const Error& error) {
      // What would be a caller's mistake in a run is the model's own here.
      if (error.code() == ErrorCode::kInvalidArgument) throw Error(ErrorCode::kInvalidGraph, error.message());
      throw;
    }
  } catch (...) {
    RethrowWithContext(source.path ? Format("cannot load {}", Quoted{*source.path}) : "cannot load the model");
  }
  options.logger.Log(Severity::kVerbose, "loaded a model of {} steps, for {} threads and {}", graph.nodes.size(),
                     loaded.threads, Name(isa));
  return loaded;
}

}  // namespace ortolan
