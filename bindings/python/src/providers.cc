#include "providers.h"

#include "arrays.h"
#include "crossing.h"
#include "providers/plugin/plugins.h"
#include "runtime/detach.h"
#include "text.h"

namespace ortolan::python {
namespace {

void InPython(FunctionRef<void()> callback) {
  if (!Crossing::Current().InPython(callback)) throw Crossing::Raised();
}

nb::tuple ToArguments(const Excerpt& excerpt) {
  nb::dict weights;
  for (const auto& [name, tensor] : excerpt.weights) weights[ToStr(name)] = ToArray(tensor, false);
  return nb::make_tuple(nb::bytes(excerpt.onnx.data(), excerpt.onnx.size()), weights, excerpt.nodes);
}

class PythonRegion final : public Region {
 public:
  explicit PythonRegion(Reference function) : function_(std::move(function)) {}

  void Run(const Context& context, std::span<const Tensor> inputs, MakeOutput make_output) const override {
    // The function may keep what it is given.
    std::vector<Value> copies(inputs.begin(), inputs.end());
    for (Value& copy : copies) Detach(context, copy);
    InPython([&] {
      nb::list arrays;
      for (const Value& copy : copies) arrays.append(ToArray(copy.tensor(), true));
      const nb::object results = Invoke(function_.Get(), nb::make_tuple(arrays));
      size_t index = 0;
      for (const nb::handle result : results) {
        Lenders lenders;
        const Tensor given = BorrowArray(result, lenders), output = make_output(index, given.shape());
        if (given.type() != output.type()) {
          throw ProviderError(Format("the provider gave output {} as {}, but it is {}", index, given, output));
        }
        Transfer(given, output);
        ++index;
      }
    });
  }

 private:
  Reference function_;
};

// Calls an `ortolan._python_providers.Adapter`.
class PythonDelegate final : public Delegate {
 public:
  PythonDelegate(std::string name, nb::handle adapter, References& references)
      : name_(std::move(name)), adapter_(references.Take(adapter)), references_(references) {}

  std::string_view name() const override { return name_; }

  std::vector<std::optional<std::string>> Claim(const Excerpt& offer) const override {
    std::vector<std::optional<std::string>> reasons;
    InPython([&] {
      const nb::object answers = Invoke(nb::getattr(adapter_.Get(), "claim"), ToArguments(offer));
      for (const nb::handle answer : answers) {
        reasons.emplace_back();
        if (!answer.is_none()) reasons.back() = ToText(answer);
      }
    });
    return reasons;
  }

  std::unique_ptr<const Region> Compile(const Excerpt& excerpt, Placement& /*placement*/) const override {
    std::unique_ptr<const Region> region;
    InPython([&] {
      const nb::object function = Invoke(nb::getattr(adapter_.Get(), "compile"), ToArguments(excerpt));
      region = std::make_unique<PythonRegion>(references_.Take(function));
    });
    return region;
  }

 private:
  std::string name_;
  Reference adapter_;
  References& references_;
};

// Loading a library and starting its driver can take seconds.
void WithoutGil(FunctionRef<void(Plugins&)> work) {
  Crossing(nullptr).InCore([&](StopToken& /*stop*/) { work(TheHost().env()->plugins()); });
}

void Register(nb::handle name, nb::handle path) {
  WithoutGil([name = ToText(name), path = ToText(path)](Plugins& plugins) { plugins.Register(name, path); });
}

void Unregister(nb::handle name) {
  WithoutGil([name = ToText(name)](Plugins& plugins) { plugins.Unregister(name); });
}

nb::list List() {
  std::vector<Plugins::Available> available;
  WithoutGil([&](Plugins& plugins) { available = plugins.List(); });
  nb::list list;
  for (const auto& [name, vendor, memory, dlpack_type, devices] : available) {
    list.append(nb::make_tuple(ToStr(name), ToStr(vendor), ToStr(memory), dlpack_type, devices));
  }
  return list;
}

nb::tuple WhyUnavailable(nb::handle name) {
  std::optional<Plugins::Absence> absence;
  WithoutGil([&absence, name = ToText(name)](Plugins& plugins) { absence = plugins.WhyUnavailable(name); });
  return absence ? nb::make_tuple(ToStr(absence->reason), absence->known) : nb::make_tuple(nb::none(), true);
}

}  // namespace

void BindProviders(nb::module_& module) {
  module.def("register_library", Register);
  module.def("unregister_library", Unregister);
  module.def("available_libraries", List);
  module.def("why_unavailable", WhyUnavailable);
}

void ReadProviders(nb::handle request, References& references, SessionOptions& options) {
  for (const auto [name, given] : nb::cast<nb::dict>(request.attr("providers"))) {
    options.providers.push_back(ToText(name));
    for (const auto [key, value] : nb::cast<nb::dict>(given)) {
      options.provider_options[ToText(name)][ToText(key)] = ToText(value);
    }
  }
  for (const auto [name, adapter] : nb::cast<nb::dict>(request.attr("python_providers"))) {
    options.custom_providers[ToText(name)] = std::make_shared<PythonDelegate>(ToText(name), adapter, references);
  }
  options.fall_back = false;  // The package does that, with Python's own warnings.
  options.cpu_may_take_rest = nb::cast<bool>(request.attr("cpu_may_take_rest"));
}

nb::list DescribeAssignments(const Session& session) {
  nb::list rows;
  for (const Assignment& row : session.assignments()) {
    nb::dict declined;
    for (const auto& [provider, reason] : row.declined) declined[ToStr(provider->name())] = ToStr(reason);
    const nb::object region = row.region < 0 ? nb::object(nb::none()) : nb::int_(row.region);
    rows.append(nb::make_tuple(ToStr(row.node), ToStr(row.op), ToStr(row.provider->name()), region, declined));
  }
  return rows;
}

}  // namespace ortolan::python
