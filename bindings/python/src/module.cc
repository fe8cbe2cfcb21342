#include "arrays.h"
#include "c/custom_operators/library.h"
#include "descriptions.h"
#include "devices.h"
#include "dlpack.h"
#include "loading.h"
#include "ortolan/tools.h"
#include "profiling.h"
#include "providers.h"
#include "runner.h"
#include "session.h"
#include "text.h"

namespace ortolan::python {
namespace {

nb::object Describe(nb::handle request) {
  std::string text;
  References references;
  Load(request, references, [&](const auto& environment, const auto& model, const auto& options, StopToken& stop) {
    text = DescribeGraph(environment, model, options, stop);
  });
  return ToStr(text);
}

nb::bytes Compile(nb::handle request) {
  std::string path;
  References references;
  Load(request, references, [&](const auto& environment, const auto& model, const auto& options, StopToken& stop) {
    path = CompileModel(environment, model, options, stop);
  });
  return nb::bytes(path.data(), path.size());
}

void SetLogSeverity(uint8_t severity) { TheHost().environment().SetLogSeverity(Severity{severity}); }

void LogVerbose(nb::handle text) { TheHost().environment().Log(Severity::kVerbose, ToText(text)); }

// Throws in a build without them.
void RequireSparseTensors() {
  const Array nothing = Array::View(DataType::kInt64, nullptr, 0, {0});
  Array::Sparse(nothing, nothing, nothing.dims());
}

// Throws unless the library loads and registers its operators.
void CheckOperatorLibrary(nb::handle path) {
  LoadOptions unused;
  AddOperatorLibrary(unused, ToText(path));
}

void Bind(nb::module_& module) {
  ImportNumpy();
  AttachToInterpreter();
  ImportWarnings();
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
  module.def("compile_model", Compile);
  module.def("describe_graph", Describe);
  module.def("describe_model", DescribeModel);
  module.def("require_unchanged", [](nb::handle files) { RequireUnchanged(ReadFiles(files)); });
  module.def("operator_names", [] { return ToStrs(OperatorNames()); });
  module.def("check_operator_library", CheckOperatorLibrary);
  module.def("require_sparse_tensors", RequireSparseTensors);
  module.def("dlpack_type_code", [](const nb::capsule& tensor) { return DlpackTypeCode(tensor); });
  module.def("set_dlpack_type_code", [](const nb::capsule& tensor, uint8_t code) { DlpackTypeCode(tensor) = code; });
  module.def("reference_count", References::Count);
  module.def("log_verbose", LogVerbose);
  module.def("set_seed", SetSeed);
  module.def("set_log_severity", SetLogSeverity);
}

}  // namespace
}  // namespace ortolan::python

NB_MODULE(_core, module) { ortolan::python::Bind(module); }
