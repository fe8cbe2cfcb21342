#include "profiling.h"

#include "loading.h"
#include "ortolan/tools.h"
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

nb::list ListLoops(const Profile& profile) {
  nb::list loops;
  for (const Profile::Loop& loop : profile.loops) {
    nb::list times;
    for (const int64_t time : loop.task_ns) times.append(time);
    loops.append(nb::make_tuple(loop.items, loop.cycles_per_item, loop.threads, times, loop.elapsed_ns, loop.event));
  }
  return loops;
}

int64_t Span(int64_t items, double cycles_per_item, int threads, const nb::list& task_ns) {
  Profile::Loop loop = {items, cycles_per_item, threads};
  for (const nb::handle time : task_ns) loop.task_ns.push_back(nb::cast<int64_t>(time));
  return SpanOf(loop);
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
    results.append(nb::make_tuple(result.event, ToStr(result.name), ToPython(Array(result.value))));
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

nb::list Fusions(nb::handle request) {
  std::vector<FusionReport> reports;
  References references;
  Load(request, references, [&](const auto& environment, const auto& model, const auto& options, StopToken& stop) {
    reports = ListFusions(environment, model, options, stop);
  });
  nb::list list;
  for (const auto& [fusion, node, replaced, reason] : reports) {
    list.append(nb::make_tuple(ToStr(fusion), ToStr(node), ToStrs(replaced), ToStr(reason)));
  }
  return list;
}

nb::tuple Limits(int threads) {
  MachineLimits limits{};
  Crossing(nullptr).InCore([&](StopToken& stop) { limits = MeasureLimits(TheHost().environment(), threads, stop); });
  return nb::make_tuple(limits.operations, limits.bytes);
}

nb::dict Machine() {
  const MachineInfo info = DescribeMachine();
  nb::dict machine;
  machine["isa"] = ToStr(info.isa);
  machine["supported_isas"] = ToStrs(info.supported_isas);
  machine["threads"] = info.threads;
  machine["cache_bytes"] = nb::make_tuple(info.level1_cache_bytes, info.level2_cache_bytes);
  machine["available_bytes"] = Host::AvailableMemory();
  return machine;
}

}  // namespace

void BindProfiling(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<>())
      .def_rw("wants_blocks", &Profile::wants_blocks)
      .def_rw("wants_results", &Profile::wants_results)
      .def_rw("simulated_cores", &Profile::simulated_cores)
      .def("events", ListEvents)
      .def("loops", ListLoops)
      .def("blocks", ListBlocks)
      .def("results", ListResults)
      .def("first_nonfinite", FirstNonfinite);
  module.def("span_of", Span);
  module.def("list_fusions", Fusions);
  module.def("measure_limits", Limits);
  module.def("describe_machine", Machine);
}

}  // namespace ortolan::python
