#include "providers.h"

#include "arrays.h"
#include "crossing.h"
#include "text.h"

namespace ortolan::python {
namespace {

nb::tuple ToArguments(const ProviderGraph& graph) {
  nb::dict weights;
  for (const auto& [name, tensor] : graph.weights) weights[ToStr(name)] = ToNumpy(Array(tensor));
  return nb::make_tuple(nb::bytes(graph.onnx.data(), graph.onnx.size()), weights);
}

std::optional<std::string> ToReason(nb::handle reason) {
  return reason.is_none() ? std::nullopt : std::optional(ToText(reason));
}

struct PythonRegion {
  void operator()(std::vector<Array> inputs, FunctionRef<void(const Array&)> give) const {
    Crossing::CallProvider([&] {
      nb::list arrays;
      for (Array& input : inputs) arrays.append(ToNumpy(std::move(input)));
      const nb::object results = Invoke(function.Get(), nb::make_tuple(arrays));
      Lenders lenders;
      for (const nb::handle result : results) give(BorrowNumpy(result, lenders));
    });
  }

  Reference function;
};

class PythonProvider final : public CustomProvider {
 public:
  PythonProvider(nb::handle adapter, References& references)
      : why_unavailable_(ToReason(nb::getattr(adapter, "why_unavailable"))),
        adapter_(references.Take(adapter)),
        references_(references) {}

  std::optional<std::string> WhyUnavailable() const override { return why_unavailable_; }

  std::vector<std::optional<std::string>> Claim(const ProviderGraph& graph) const override {
    std::vector<std::optional<std::string>> reasons;
    Crossing::CallProvider([&] {
      const nb::object answers = Invoke(nb::getattr(adapter_.Get(), "claim"), ToArguments(graph));
      for (const nb::handle answer : answers) reasons.push_back(ToReason(answer));
    });
    return reasons;
  }

  Function Compile(const ProviderGraph& graph) const override {
    Function region;
    Crossing::CallProvider([&] {
      region = PythonRegion{references_.Take(Invoke(nb::getattr(adapter_.Get(), "compile"), ToArguments(graph)))};
    });
    return region;
  }

 private:
  std::optional<std::string> why_unavailable_;
  Reference adapter_;
  References& references_;
};

// Loading a library and starting its driver can take seconds.
void WithoutGil(FunctionRef<void(const Environment&)> work) {
  Crossing(nullptr).InCore([&](StopToken& /*stop*/) { work(TheHost().environment()); });
}

void Register(nb::handle name, nb::handle path) {
  WithoutGil([name = ToText(name), path = ToText(path)](const Environment& environment) {
    environment.RegisterProviderLibrary(name, path);
  });
}

void Unregister(nb::handle name) {
  WithoutGil([name = ToText(name)](const Environment& environment) { environment.UnregisterProviderLibrary(name); });
}

nb::list ListLibraries() {
  std::vector<ProviderInfo> available;
  WithoutGil([&](const Environment& environment) { available = environment.AvailableProviders(); });
  nb::list list;
  for (const auto& [name, vendor, memory, dlpack_type, devices] : available) {
    if (name != kCpuProvider)
      list.append(nb::make_tuple(ToStr(name), ToStr(vendor), ToStr(memory), dlpack_type, devices));
  }
  return list;
}

nb::object WhyUnavailable(nb::handle name) {
  std::optional<std::string> reason;
  WithoutGil(
      [&reason, name = ToText(name)](const Environment& environment) { reason = environment.WhyUnavailable(name); });
  return reason ? ToStr(*reason) : nb::none();
}

}  // namespace

void BindProviders(nb::module_& module) {
  module.def("register_library", Register);
  module.def("unregister_library", Unregister);
  module.def("available_libraries", ListLibraries);
  module.def("why_unavailable", WhyUnavailable);
}

std::shared_ptr<const CustomProvider> MakePythonProvider(nb::handle adapter, References& references) {
  return std::make_shared<PythonProvider>(adapter, references);
}

}  // namespace ortolan::python
