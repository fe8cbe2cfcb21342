#include "profiling.h"

#include "base/cpu/cpu.h"
#include "base/os/os.h"
#include "loading.h"
#include "runtime/profiler/profiler.h"
#include "text.h"
#include "values.h"

namespace ortolan::python {
namespace {

nb::list ListEvents(const Profile& profile) {
  nb::list events;
  for (const Profile::Event& event : profile.events) {
    events.append(nb::make_tuple(ToStr(event.node), ToStr(event.op), ToStr(event.provider), ToStrs(event.inputs),
                                 ToStrs(event.outputs), event.start_ns, event.duration_ns, event.step, event.depth,
                                 ToStr(event.kernel), event.operations, event.bytes));
  }
  return events;
}

nb::list ListBlocks(const Profile& profile) {
  nb::list blocks;
  for (const Profile::Block& block : profile.blocks) {
    blocks.append(nb::make_tuple(ToStr(block.value), block.offset, block.bytes, block.start_ns, block.end_ns));
  }
  return blocks;
}

nb::list ListResults(const Profile& profile) {
  nb::list results;
  for (const Profile::Result& result : profile.results) {
    results.append(nb::make_tuple(result.event, ToStr(result.name), ToPython(result.value, /*writable=*/false)));
  }
  return results;
}

// The events at which the outputs' NaN and infinity first appeared, or None for either.
nb::tuple FirstNonfinite(const Profile& profile) {
  Profile::Origin first;
  for (const auto& [slot, origin] : profile.origins) first = std::min(first, origin);
  const auto index = [](size_t event) { return event == Profile::Origin::kNone ? nb::none() : nb::cast(event); };
  return nb::make_tuple(index(first.nan), index(first.infinity));
}

nb::list ListFusions(nb::handle request) {
  std::vector<FusionLog::Entry> entries;
  References references;
  Load(request, references, [&](const auto& env, const auto& source, SessionOptions options, StopToken& stop) {
    const std::unique_ptr<FusionLog> log = LogFusions(entries);
    options.fusion_log = log.get();
    DescribeGraph(*env, source, options, stop);
  });
  nb::list list;
  for (const FusionLog::Entry& entry : entries) {
    list.append(nb::make_tuple(ToStr(entry.fusion), ToStr(entry.node), ToStrs(entry.replaced), ToStr(entry.reason)));
  }
  return list;
}

nb::tuple Limits(int threads) {
  MachineLimits limits{};
  Crossing(nullptr).InCore([&](StopToken& stop) {
    const std::shared_ptr<Env> env = TheHost().env();
    limits = MeasureLimits(Context(&env->pool(), std::clamp(threads, 1, ThreadPool::kMaxThreads), &stop, Heap()));
  });
  return nb::make_tuple(limits.operations, limits.bytes);
}

nb::dict DescribeMachine() {
  nb::list supported;
  for (const Isa isa : SupportedIsas()) supported.append(ToStr(Name(isa)));
  nb::dict machine;
  machine["isa"] = ToStr(Name(ActiveIsa()));
  machine["supported_isas"] = supported;
  machine["threads"] = std::min(os::UsableCores(), ThreadPool::kMaxThreads);
  machine["cache_bytes"] = nb::make_tuple(CoreCaches().level1, CoreCaches().level2);
  machine["available_bytes"] = os::AvailableMemory();
  return machine;
}

}  // namespace

void BindProfiling(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def_rw("wants_blocks", &Profile::wants_blocks)
      .def_rw("wants_results", &Profile::wants_results)
      .def("events", ListEvents)
      .def("blocks", ListBlocks)
      .def("results", ListResults)
      .def("first_nonfinite", FirstNonfinite);
  module.def("list_fusions", ListFusions);
  module.def("measure_limits", Limits);
  module.def("describe_machine", DescribeMachine);
}

}  // namespace ortolan::python
