#include "session.h"

#include "descriptions.h"
#include "loading.h"
#include "providers.h"
#include "reuse.h"
#include "runtime/detach.h"
#include "text.h"
#include "values.h"

namespace ortolan::python {
namespace {

nb::handle to_plain;

void Construct(Handle* self, nb::handle request) {
  std::shared_ptr<const Session> loaded;
  auto references = std::make_unique<References>();
  Load(request, *references, [&](const auto& env, const auto& source, const auto& options, StopToken& stop) {
    loaded = std::make_shared<const Session>(env, source, options, stop);
  });
  new (self) Handle(std::move(loaded), std::move(references));
}

Value BorrowInput(const Port& port, nb::handle given, bool grow, Lenders& lenders) {
  try {
    if (IsArray(given)) {
      if (Tensor cache = grow ? CacheBehind(given) : Tensor()) return cache;
      return BorrowArray(given, lenders);
    }
    const nb::tuple arguments = nb::make_tuple(given, ToStr(Format("{}", port.type)), ToStr(port.name));
    return BorrowValue(Invoke(to_plain, arguments), lenders);
  } catch (const Error&) {
    RethrowWithContext(Format("input {}", Quoted{port.name}));
  }
}

std::vector<Value> BorrowInputs(const Session& session, nb::handle feed, bool grow, Lenders& lenders) {
  const bool is_dict = PyDict_CheckExact(feed.ptr());
  if (!is_dict && !nb::hasattr(feed, "keys")) {
    Refuse("the inputs must be a dict from names to values, got {}", Py_TYPE(feed.ptr())->tp_name);
  }
  const nb::dict by_name =
      is_dict ? nb::borrow<nb::dict>(feed) : nb::cast<nb::dict>(Invoke(nb::dict().type(), nb::make_tuple(feed)));
  std::vector<Value> inputs(session.inputs().size());
  lenders.reserve(inputs.size());
  for (const auto [name, given] : by_name) {
    const size_t index = session.InputIndex(ToText(name));
    inputs[index] = BorrowInput(session.inputs()[index], nb::borrow(given), grow, lenders);
  }
  return inputs;
}

// Empty for all of them.
SmallVector<size_t> WantedOutputs(const Session& session, nb::handle names) {
  SmallVector<size_t> wanted;
  if (names.is_none()) return wanted;
  Require(!PyUnicode_Check(names.ptr()), "the output names must be a list or None, got one str");
  for (const nb::handle name : names) wanted.push_back(session.OutputIndex(ToText(name)));
  return wanted;
}

nb::list Run(const Handle& handle, nb::handle names, nb::handle feed, const StopFlag* flag, Profile* profile, bool grow,
             nb::handle bound) {
  Crossing crossing(flag);
  const std::shared_ptr<const Session> session = handle.Get();
  const SmallVector<size_t> wanted = WantedOutputs(*session, names);
  Lenders lenders;
  std::vector<Value> values = BorrowInputs(*session, feed, grow, lenders);
  const Targets targets(*session, bound, values, lenders);
  const CacheOutputs caches = grow ? CacheOutputs::kShared : CacheOutputs::kDense;

  crossing.InCore(
      [&](StopToken& stop) { values = session->Run(std::move(values), stop, profile, caches, targets.on_devices()); });

  nb::list results;
  SmallVector<bool, 8> given(values.size(), false);
  const size_t count = wanted.empty() ? values.size() : wanted.size();
  for (size_t i = 0; i < count; ++i) {
    const size_t output = wanted.empty() ? i : wanted[i];
    Value value = values[output];
    // Each time that an output is named again, it gets memory of its own.
    if (std::exchange(given[output], true) && !(value.is_tensor() && value.tensor().device() != nullptr))
      Detach(Context(), value);
    results.append(targets.Result(output, value));
  }
  return results;
}

void Synchronize(const Handle& handle) {
  Crossing crossing(nullptr);
  const std::shared_ptr<const Session> session = handle.Get();
  crossing.InCore([&](StopToken& /*stop*/) { session->Synchronize(); });
}

int Traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<Handle>(self)->references->Traverse(visit, arg) : 0;
}

int Clear(PyObject* self) {
  if (nb::inst_ready(self)) nb::inst_ptr<Handle>(self)->references->Drop();
  return 0;
}

}  // namespace

Handle::Handle(std::shared_ptr<const Session> session, std::unique_ptr<References> taken)
    : Host::Handle(TheHost(), std::move(session)), references(std::move(taken)) {}

nb::type_slots CollectedWithReferences() {
  static const PyType_Slot kSlots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(Traverse)}, {Py_tp_clear, reinterpret_cast<void*>(Clear)}, {0, nullptr}};
  return {kSlots};
}

void BindSession(nb::module_& module) {
  to_plain = ImportForGood("ortolan._types", "plain_input");
  nb::class_<Handle>(module, "Session", CollectedWithReferences())
      .def("__init__", Construct)
      .def("run", Run, nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg().none(), nb::arg(),
           nb::arg().none())
      .def("synchronize", Synchronize)
      .def("inputs", [](const Handle& self) { return DescribePorts(self.Get()->inputs()); })
      .def("outputs", [](const Handle& self) { return DescribePorts(self.Get()->outputs()); })
      .def("metadata", [](const Handle& self) { return DescribeMetadata(self.Get()->metadata()); })
      .def("providers", [](const Handle& self) { return ToStrs(self.Get()->providers()); })
      .def("assignments", [](const Handle& self) { return DescribeAssignments(*self.Get()); })
      .def("files", [](const Handle& self) { return DescribeFiles(self.Get()->files()); });
}

}  // namespace ortolan::python
