#include "arrays.h"
#include "descriptions.h"
#include "devices.h"
#include "dlpack.h"
#include "loading.h"
#include "onnx/sparse/sparse.h"
#include "ops/common/registry.h"
#include "ops/random/generator.h"
#include "profiling.h"
#include "providers.h"
#include "runner.h"
#include "session.h"
#include "session/export.h"
#include "text.h"

namespace ortolan::python {
namespace {

nb::object Describe(nb::handle request) {
  std::string text;
  References references;
  Load(request, references, [&](const auto& env, const auto& source, const auto& options, StopToken& stop) {
    text = DescribeGraph(*env, source, options, stop);
  });
  return ToStr(text);
}

void Export(nb::handle request, nb::handle path, nb::handle data_file, nb::handle min_external_bytes) {
  const ExportOptions wanted{ToText(path), ToText(data_file), ToText(min_external_bytes)};
  References references;
  Load(request, references, [&](const auto& env, const auto& source, const auto& options, StopToken& stop) {
    ExportModel(*env, source, options, wanted, stop);
  });
}

nb::list ListOperators() {
  nb::list names;
  for (const std::string_view name : Registry().Names()) names.append(ToStr(name));
  return names;
}

void SetLogSeverity(uint8_t severity) { TheHost().env()->logger().set_threshold(static_cast<Severity>(severity)); }

void LogVerbose(nb::handle text) { TheHost().env()->logger().Log(Severity::kVerbose, "{}", ToText(text)); }

void Bind(nb::module_& module) {
  ImportNumpy();
  AttachToInterpreter();
  module.attr("VERSION") = ORTOLAN_VERSION;
  nb::class_<StopFlag>(module, "StopFlag")
      .def(nb::init<>())
      .def_prop_rw(
          "set", [](const StopFlag& flag) { return flag.set.load(); },
          [](StopFlag& flag, bool set) { flag.set = set; });
  BindProfiling(module);
  BindSession(module);
  BindRunner(module);
  BindProviders(module);
  BindDevices(module);
  module.def("describe_graph", Describe);
  module.def("describe_model", DescribeModel);
  module.def("export_model", Export);
  module.def("operator_names", ListOperators);
  module.def("require_sparse_tensors", onnx::RequireSparseTensors);
  module.def("dlpack_type_code", [](const nb::capsule& tensor) { return DlpackTypeCode(tensor); });
  module.def("set_dlpack_type_code", [](const nb::capsule& tensor, uint8_t code) { DlpackTypeCode(tensor) = code; });
  module.def("reference_count", References::Count);
  module.def("log_verbose", LogVerbose);
  module.def("set_seed", SetProcessSeed);
  module.def("set_log_severity", SetLogSeverity);
}

}  // namespace
}  // namespace ortolan::python

NB_MODULE(_core, module) { ortolan::python::Bind(module); }
