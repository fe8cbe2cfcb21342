#include "runner.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/threads/host_threads.h"
#include "exchange.h"
#include "loading.h"
#include "ops/common/tensors.h"
#include "session.h"
#include "text.h"

namespace ortolan::python {
namespace {

// Giving a tensor back to PyTorch takes the GIL, which in the middle of a run pays only for a large one.
constexpr size_t kReleasedEarlyFrom = size_t{64} << 10;

// What the caller gave this thread's innermost run, for its calls back.
thread_local PyObject* run_state = nullptr;

bool RunsBackwards(const Tensor& tensor) {
  return std::ranges::any_of(tensor.strides(), [](int64_t stride) { return stride < 0; });
}

Tensor CopyInOrder(const Context& context, const Tensor& tensor, const Shape& order) {
  Tensor copy(tensor.type(), tensor.shape(), order, context.memory());
  Copy(context, tensor, copy);
  return copy;
}

Tensor CopyOf(const Context& context, const Tensor& tensor) {
  Shape row_major(tensor.rank());
  std::iota(row_major.begin(), row_major.end(), 0);
  return CopyInOrder(context, tensor, tensor.DenseOrder().value_or(row_major));
}

// A node that PyTorch runs.
class CallBack final : public CustomOperator {
 public:
  CallBack(Exchange exchange, Reference calls) : exchange_(exchange), calls_(std::move(calls)) {}

  bool TakesViews() const override { return true; }

  std::vector<Value> Run(std::vector<Value> inputs, const Attributes& attributes, size_t /*outputs*/) const override {
    // Python may keep an operand, if only in a traceback, and nothing in the run's arena may outlive the run.
    const Context context;
    for (Value& input : inputs) {
      const Allocator* allocator = input.tensor().buffer().allocator();
      const bool lasts = allocator == nullptr || allocator == &context.memory();
      if (!lasts || RunsBackwards(input.tensor())) input = CopyOf(context, input.tensor());
    }
    std::vector<Value> results;
    const bool returned = Crossing::Current().InPython([&] {
      nb::list operands;
      for (const Value& input : inputs) operands.append(exchange_.Export(input.tensor(), input.tensor().strides()));
      inputs.clear();
      const nb::object call = calls_.Get()[static_cast<size_t>(attributes.Int("call"))];
      const nb::object given = Invoke(call, nb::make_tuple(nb::handle(run_state), operands));
      for (const nb::handle result : given) results.emplace_back(exchange_.Borrow(result).tensor);
    });
    if (!returned) throw Crossing::Raised();
    return results;
  }

 private:
  Exchange exchange_;
  Reference calls_;
};

// As `ortolan.training._plan.Plan` has it.
struct Plan {
  explicit Plan(nb::handle plan) : exchange(plan.attr("tensor_class")), donates(nb::cast<bool>(plan.attr("donates"))) {
    for (const nb::handle order : nb::getattr(plan, "orders")) {
      orders.emplace_back();
      if (order.is_none()) continue;
      orders.back() = Shape();
      for (const nb::handle axis : order) orders.back()->push_back(nb::cast<int64_t>(axis));
    }
    for (const nb::handle input : nb::getattr(plan, "written")) written.push_back(nb::cast<size_t>(input));
  }

  Exchange exchange;
  bool donates;
  std::vector<std::optional<Shape>> orders;
  std::vector<size_t> written;
};

// What the user gets is theirs alone, lies in the order that they expect, and keeps no larger buffer alive.
void Settle(const Context& context, Value& output, const std::optional<Shape>& order) {
  const Tensor& tensor = output.tensor();
  const bool own = tensor.buffer().allocator() == &context.memory();
  if (!order) {
    if (!own || RunsBackwards(tensor)) output = CopyOf(context, tensor);
    return;
  }
  const bool in_order = tensor.Permuted(*order).dense();
  if (!own || !in_order || !tensor.Exclusive() || tensor.bytes() < tensor.buffer().capacity() / 2) {
    output = CopyInOrder(context, tensor, *order);
  }
}

// Updates the inputs that the run could not update itself. A new value may be a view of another input's old one.
void WriteBack(const Context& context, std::span<Value> updates, std::span<const Tensor> targets) {
  for (size_t i = 0; i < targets.size(); ++i) {
    const Tensor& update = updates[i].tensor();
    if (update.raw() == targets[i].raw() && update.strides() == targets[i].strides()) {
      updates[i].Clear();
    } else if (update.buffer().allocator() != &context.memory()) {
      updates[i] = CopyOf(context, update);
    }
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (updates[i].is_tensor()) Copy(context, updates[i].tensor(), targets[i]);
  }
}

struct Runner : Handle {
  Plan plan;
  int threads;
  OpenMp openmp;
};

void ShareThreads(Runner& runner, uintptr_t parallel, uintptr_t thread_number) {
  runner.openmp = {std::bit_cast<decltype(OpenMp::parallel)>(parallel),
                   std::bit_cast<decltype(OpenMp::thread_number)>(thread_number)};
}

void ConstructRunner(Runner* self, nb::handle request, nb::handle given) {
  Plan plan(given);
  auto references = std::make_unique<References>();
  const auto call_back = std::make_shared<CallBack>(plan.exchange, references->Take(nb::getattr(given, "calls")));
  std::shared_ptr<const Session> loaded;
  int threads = 1;
  Load(request, *references, [&](const auto& env, const auto& source, SessionOptions options, StopToken& stop) {
    options.memory = &Heap();
    // A backward graph compares what it recomputes with what the forward one has saved, so both must round alike.
    options.half_results = HalfResults::kRounded;
    options.custom_operators = {{"org.pytorch:ATen", call_back}, {"org.pytorch:PythonOp", call_back}};
    threads = std::max(options.threads, 1);
    loaded = std::make_shared<const Session>(env, source, options, stop);
  });
  Require(plan.orders.size() + plan.written.size() <= loaded->outputs().size(), "the plan has too many outputs");
  new (self) Runner{{std::move(loaded), std::move(references)}, std::move(plan), threads};
}

// The inputs of one run.
struct Arguments {
  Arguments(const Plan& plan, const nb::list& objects) {
    std::vector<Exchange::Loan> loans;
    loans.reserve(objects.size());
    for (const nb::handle object : objects) {
      const bool donated = plan.donates && Py_REFCNT(object.ptr()) == 1;
      const Exchange::Loan& loan = loans.emplace_back(plan.exchange.Borrow(object));
      const Tensor reclaimed = donated ? Reclaim(loan.tensor) : Tensor();
      values.emplace_back(reclaimed ? reclaimed : loan.tensor);
      if (!reclaimed && (!donated || loan.tensor.bytes() < kReleasedEarlyFrom)) owners.push_back(loan.owner);
    }
    for (const size_t input : plan.written) {
      targets.push_back(loans.at(input).tensor);
      values[input] = Writable(loans[input]);
    }
  }

  std::vector<Value> values;
  std::vector<Tensor> targets;
  std::vector<std::shared_ptr<const void>> owners;  // Of those that stay until the run is over.
};

nb::list RunStep(const Runner& runner, nb::list inputs, nb::handle state) {
  Crossing crossing(nullptr);
  const std::shared_ptr<const Session> session = runner.Get();
  const std::shared_ptr<Env> env = TheHost().env();
  const Plan& plan = runner.plan;
  Arguments arguments(plan, inputs);
  inputs.clear();

  std::vector<Value> outputs;
  struct Restore {
    PyObject* outer;
    ~Restore() { run_state = outer; }
  } const restore{std::exchange(run_state, state.ptr())};
  crossing.InCore([&](StopToken& stop) {
    const HostThreads threads(runner.openmp);
    outputs = session->Run(std::move(arguments.values), stop);
    const Context context(&env->pool(), runner.threads, &stop, Heap());
    for (size_t i = 0; i < plan.orders.size(); ++i) Settle(context, outputs[i], plan.orders[i]);
    WriteBack(context, std::span(outputs).subspan(plan.orders.size()), arguments.targets);
  });

  nb::list results;
  for (size_t i = 0; i < plan.orders.size(); ++i) {
    const Tensor& tensor = outputs[i].tensor();
    results.append(plan.exchange.Export(
        tensor, plan.orders[i] ? DenseStrides(tensor.shape(), *plan.orders[i]) : tensor.strides()));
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
