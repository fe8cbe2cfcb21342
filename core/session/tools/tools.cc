#include "ortolan/tools.h"

#include <algorithm>

#include "base/cpu/cpu.h"
#include "base/threads/placement.h"
#include "ops/common/registry.h"
#include "runtime/profiler/profiler.h"
#include "session/cache/cache.h"
#include "session/loader.h"

namespace ortolan {

std::string DescribeGraph(const Environment& environment, const Model& model, const LoadOptions& options,
                          StopToken& stop) {
  const SessionOptions checked(environment, options);
  Graph graph;
  const Loaded loaded = Load(SourceOf(model, checked, stop), checked, stop, graph);
  return Format("{}", graph);
}

std::string CompileModel(const Environment& environment, const Model& model, const LoadOptions& options,
                         StopToken& stop) {
  const SessionOptions checked = ForCompiling(SessionOptions(environment, options).OnCpu());
  Graph graph;
  return Load(SourceOf(model, checked, stop), checked, stop, graph).cache_file;
}

std::vector<FusionReport> ListFusions(const Environment& environment, const Model& model, const LoadOptions& options,
                                      StopToken& stop) {
  std::vector<FusionLog::Entry> entries;
  const std::unique_ptr<FusionLog> log = LogFusions(entries);
  SessionOptions checked(environment, options);
  checked.fusion_log = log.get();
  Graph graph;
  Load(SourceOf(model, checked, stop), checked, stop, graph);
  std::vector<FusionReport> reports;
  for (const auto& [fusion, node, replaced, reason] : entries) reports.push_back({fusion, node, replaced, reason});
  return reports;
}

MachineInfo DescribeMachine() {
  MachineInfo machine{.isa = std::string(Name(ActiveIsa())),
                      .threads = DefaultThreads(),
                      .level1_cache_bytes = CoreCaches().level1,
                      .level2_cache_bytes = CoreCaches().level2};
  for (const Isa isa : SupportedIsas()) machine.supported_isas.emplace_back(Name(isa));
  return machine;
}

MachineLimits MeasureLimits(const Environment& environment, int threads, StopToken& stop) {
  threads = std::clamp(threads, 1, ThreadPool::kMaxThreads);
  return MeasureLimits(Context(&environment.env().pool(), threads, &stop, Heap()));
}

std::vector<std::string> OperatorNames() {
  const Registry registry;
  const auto names = registry.Names();
  return {names.begin(), names.end()};
}

}  // namespace ortolan
