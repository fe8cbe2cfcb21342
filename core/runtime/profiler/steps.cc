#include <algorithm>

#include "runtime/detach.h"
#include "runtime/profiler/arena_watcher.h"
#include "runtime/profiler/clock.h"
#include "runtime/profiler/nonfinite.h"
#include "runtime/profiler/profiler.h"
#include "runtime/profiler/simulated_threads.h"
#include "tensor/array_access.h"

namespace ortolan {
namespace {

template <class Operand>
const Tensor* TensorOf(const Operand& operand) {
  return operand.value != nullptr && operand.value->is_tensor() ? &operand.value->tensor() : nullptr;
}

// An operand that is absent, or among the bits of `hidden`, gets no text.
template <class Operand>
std::vector<std::string> Describe(std::span<const Operand> operands, uint32_t hidden = 0) {
  std::vector<std::string> descriptions(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].value != nullptr && (hidden >> std::min<size_t>(i, 31) & 1) == 0) {
      descriptions[i] = Format("{}", *operands[i].value);
    }
  }
  return descriptions;
}

// An element that a view repeats counts once.
template <class Operand>
double BytesOf(std::span<const Operand> operands) {
  double total = 0;
  for (const Operand& operand : operands) {
    const Tensor* tensor = TensorOf(operand);
    if (tensor == nullptr || tensor->size() == 0) continue;
    auto bytes = static_cast<double>(SizeOf(tensor->type()));
    for (int64_t axis = 0; axis < tensor->rank(); ++axis) {
      if (tensor->stride(axis) != 0) bytes *= static_cast<double>(tensor->dim(axis));
    }
    total += bytes;
  }
  return total;
}

// A description of a step's inputs. It is made before the step runs, since the step may consume them.
class Traffic {
 public:
  explicit Traffic(std::span<const Call::Input> inputs)
      : all_(BytesOf(inputs)), first_(BytesOf(inputs.first(std::min<size_t>(inputs.size(), 1)))) {
    if (const Tensor* first = inputs.empty() ? nullptr : TensorOf(inputs.front())) source_ = first->buffer().data();
  }

  bool IsView(const Program::Step& step, std::span<const Call::Output> outputs) const {
    return step.record->traits.view && std::ranges::all_of(outputs, [&](const Call::Output& output) {
             const Tensor* tensor = TensorOf(output);
             return output.value == nullptr || (tensor != nullptr && tensor->buffer().data() == source_);
           });
  }

  double Bytes(const Program::Step& step, std::span<const Call::Output> outputs) const {
    const std::string_view op = step.record->name;
    const double written = BytesOf(outputs);
    if (op == "Shape" || op == "Size" || op == "ortolan:Sizes") return written;
    // A Gather reads only the rows that it picks from its table.
    if (op.find("Gather") != std::string_view::npos) return all_ - first_ + 2 * written;
    return all_ + written;
  }

 private:
  double all_, first_;
  const void* source_ = nullptr;
};

void NoteOutputs(Profile& profile, const Program::Step& step, const Context& context,
                 std::span<const Call::Output> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = step.output_names[i];
    const Tensor* tensor = TensorOf(outputs[i]);
    if (tensor != nullptr && tensor->device() != nullptr) continue;
    if (tensor != nullptr && profile.watcher != nullptr) {
      profile.watcher->Name(tensor->buffer().data(), name.empty() ? step.label : name);
    }
    if (!profile.wants_results || profile.depth > 0 || outputs[i].value == nullptr || name.empty()) continue;
    Value copy = *outputs[i].value;
    Detach(context, copy);
    profile.results.push_back({profile.events.size() - 1, name, ArrayOf(std::move(copy))});
  }
}

}  // namespace

void RecordStep(Profile& profile, const Program::Step& step, const Context& context,
                std::span<const Call::Input> inputs, std::span<const Call::Output> outputs,
                FunctionRef<void(const Context&)> run) {
  // Room is always left for the steps of the main graph, or one long Loop would hide itself and all that follows.
  if (profile.depth > 0 && profile.events.size() >= Profile::kMaxEvents) return run(context);
  Profile::Event event{step.label, std::string(step.record->name), std::string(step.provider),
                       Describe(inputs, step.record->traits.packed)};
  const Traffic traffic(inputs);
  KernelNote note;
  SimulatedThreads simulated(profile.simulated_cores);
  const Context noting = (profile.simulated_cores > 0 ? context.Simulating(simulated) : context).Noting(note);

  event.depth = profile.depth++;
  event.start_ns = Nanoseconds();
  if (profile.simulated_cores > 0) {
    event.duration_ns = simulated.Time([&] { run(noting); });
  } else {
    run(noting);
    event.duration_ns = Nanoseconds() - event.start_ns;
  }
  --profile.depth;

  // The steps of a body or a fallback have accounted for their own work.
  const bool delegated = (!step.bodies.empty() && note.operations == 0) ||
                         (!profile.events.empty() && profile.events.back().depth > event.depth);
  if (delegated) {
    event.kernel = step.bodies.empty() ? "unfused, as a guard failed" : "subgraph";
  } else if (traffic.IsView(step, outputs)) {
    event.kernel = "view";
  } else {
    event.kernel = note.kernel;
    event.operations = note.operations;
    event.bytes = traffic.Bytes(step, outputs);
  }
  event.step = reinterpret_cast<uintptr_t>(&step);
  event.outputs = Describe(outputs);
  profile.events.push_back(std::move(event));
  for (Profile::Loop& loop : simulated.loops()) {
    profile.loops.emplace_back(std::move(loop)).event = profile.events.size() - 1;
  }
  NoteOutputs(profile, step, context, outputs);
  if (profile.wants_results) TraceNonfinite(profile, step, context, outputs);
}

}  // namespace ortolan
