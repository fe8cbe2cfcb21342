#include "runner.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "exchange.h"
#include "loading.h"
#include "session.h"
#include "text.h"

namespace ortolan::python {
namespace {

// Giving a tensor back to PyTorch takes the GIL, which in the middle of a run pays only for a large one.
constexpr size_t kReleasedEarlyFrom = size_t{64} << 10;

// What the caller gave this thread's innermost run, for its calls back.
thread_local PyObject* run_state = nullptr;

using Order = std::optional<std::vector<int64_t>>;

// With an order, even an axis of size 1 gets the stride that PyTorch expects.
std::vector<int64_t> StridesOf(const Array& tensor, const Order& order = std::nullopt) {
  std::vector<int64_t> strides(tensor.strides().begin(), tensor.strides().end());
  int64_t stride = 1;
  for (size_t place = order ? order->size() : 0; place-- > 0;) {
    strides[(*order)[place]] = stride;
    stride *= std::max<int64_t>(tensor.dims()[(*order)[place]], 1);
  }
  return strides;
}

// A node that PyTorch runs.
class TorchKernel final : public CustomKernel {
 public:
  TorchKernel(Exchange exchange, Reference calls, const NodeInfo& node)
      : exchange_(exchange), calls_(std::move(calls)), call_(std::get<int64_t>(node.attributes.at("call"))) {}

  bool AcceptsStrides() const override { return true; }

  void Run(KernelCall& call) const override {
    // Python may keep an operand, if only in a traceback.
    std::vector<Array> inputs(call.inputs().size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = call.KeepInput(i);
    Crossing::CallPython([&] {
      nb::list operands;
      for (const Array& input : inputs) operands.append(exchange_.Export(input, StridesOf(input)));
      const nb::object function = calls_.Get()[call_];
      const nb::object results = Invoke(function, nb::make_tuple(nb::handle(run_state), operands));
      for (size_t i = 0; i < call.output_count(); ++i)
        call.SetOutput(i, exchange_.Borrow(nb::object(results[i])).tensor);
    });
  }

 private:
  Exchange exchange_;
  Reference calls_;
  size_t call_;
};

// As `ortolan.training._plan.Plan` has it.
struct Plan {
  explicit Plan(nb::handle plan)
      : exchange(plan.attr("tensor_class")),
        donates(nb::cast<bool>(plan.attr("donates"))),
        written(FromInts(nb::getattr(plan, "written"))) {
    for (const nb::handle order : nb::getattr(plan, "orders")) {
      orders.push_back(order.is_none() ? Order() : FromInts(order));
    }
  }

  Exchange exchange;
  bool donates;
  std::vector<int64_t> written;
  std::vector<Order> orders;
};

struct Runner : Handle {
  Plan plan;
  OpenMp openmp;
};

void ShareThreads(Runner& runner, uintptr_t parallel, uintptr_t thread_number) {
  runner.openmp = {std::bit_cast<decltype(OpenMp::parallel)>(parallel),
                   std::bit_cast<decltype(OpenMp::thread_number)>(thread_number)};
}

void ConstructRunner(Runner* self, nb::handle request, nb::handle given) {
  Plan plan(given);
  auto references = std::make_unique<References>();
  const KernelFactory in_torch = [exchange = plan.exchange,
                                  calls = references->Take(nb::getattr(given, "calls"))](const NodeInfo& node) {
    return std::make_unique<TorchKernel>(exchange, calls, node);
  };
  std::optional<InferenceSession> loaded;
  Load(request, *references, [&](const auto& environment, const auto& model, auto& options, StopToken& stop) {
    options.custom_operators = {{"org.pytorch:ATen", in_torch}, {"org.pytorch:PythonOp", in_torch}};
    loaded.emplace(environment, model, options, stop);
  });
  new (self) Runner{{*std::move(loaded), std::move(references)}, std::move(plan)};
}

// `owners` keeps inputs alive until the run is over. The other inputs are freed after their last use.
RunRequest MakeRequest(const Plan& plan, const nb::list& objects, std::vector<std::shared_ptr<const void>>& owners) {
  RunRequest request;
  std::vector<Array> borrowed;
  borrowed.reserve(objects.size());
  request.inputs.reserve(objects.size());
  for (const nb::handle object : objects) {
    const bool donated = plan.donates && Py_REFCNT(object.ptr()) == 1;
    Exchange::Loan loan = plan.exchange.Borrow(object);
    const Array& tensor = borrowed.emplace_back(std::move(loan.tensor));
    const bool small = tensor.size() * SizeOf(tensor.type()) < kReleasedEarlyFrom;
    const Array reclaimed = donated ? Reclaim(tensor) : Array();
    if (!reclaimed && (!donated || small)) owners.push_back(std::move(loan.owner));
    request.inputs.push_back(reclaimed ? reclaimed : tensor);
  }
  request.outputs.reserve(plan.orders.size() + plan.written.size() + 1);
  for (const Order& order : plan.orders) {
    request.outputs.push_back({.index = request.outputs.size(), .any_layout = !order});
    if (order) request.outputs.back().axis_order = *order;
  }
  for (const int64_t input : plan.written) {
    request.outputs.push_back({.index = request.outputs.size(), .destination = borrowed.at(input)});
    request.inputs[input] = borrowed[input];
  }
  // The last output follows all calls to PyTorch. Unless it is asked for, those that only have side effects do not run.
  request.outputs.push_back({.index = request.outputs.size(), .any_layout = true});
  return request;
}

nb::list RunStep(const Runner& runner, nb::list inputs, nb::handle state) {
  Crossing crossing(nullptr);
  const InferenceSession session = runner.Get();
  const Plan& plan = runner.plan;
  std::vector<std::shared_ptr<const void>> owners;
  RunRequest request = MakeRequest(plan, inputs, owners);
  inputs.clear();

  std::vector<Array> outputs;
  struct Restore {
    PyObject* outer;
    ~Restore() { run_state = outer; }
  } const restore{std::exchange(run_state, state.ptr())};
  crossing.InCore([&](StopToken& stop) {
    const HostThreads threads(runner.openmp);
    request.stop = &stop;
    outputs = session.Run(request);
  });

  nb::list results;
  for (size_t i = 0; i < plan.orders.size(); ++i) {
    results.append(plan.exchange.Export(outputs[i], StridesOf(outputs[i], plan.orders[i])));
  }
  return results;
}

}  // namespace

void BindRunner(nb::module_& module) {
  nb::class_<Runner>(module, "Runner", CollectedWithReferences())
      .def("__init__", ConstructRunner)
      .def("_share_threads", ShareThreads)
      .def("run", RunStep, nb::arg(), nb::arg().none());
}

}  // namespace ortolan::python
