#include <algorithm>

#include "ops/common/family.h"
#include "ops/control/body_info.h"
#include "ops/control/stack.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// A list attribute that is left out is all zeros.
int64_t Entry(const std::vector<int64_t>& list, size_t index) { return index < list.size() ? list[index] : 0; }

Tensor Reversed(const Tensor& x) { return x.Sliced(0, x.dim(0) - 1, x.dim(0), -1); }

// A view in which one axis has moved, and the others keep their order.
Tensor WithAxisMoved(const Tensor& x, int64_t from, int64_t to) {
  from = NormalizeAxis(from, x.rank());
  Shape order;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != from) order.push_back(axis);
  }
  order.insert(order.begin() + NormalizeAxis(to, x.rank()), from);
  return x.Permuted(order);
}

// The node takes states and then the tensors to scan, and gives the last states and then the scan outputs.
struct Scan {
  int64_t scanned_count;
  std::vector<int64_t> input_axes, input_directions, output_axes, output_directions;
  // The form of opset 8: every tensor has a batch axis first, and an optional first input has each sequence's length.
  bool batched;

  explicit Scan(const Attributes& attributes)
      : scanned_count(attributes.Int("num_scan_inputs")),
        input_axes(attributes.Ints("scan_input_axes")),
        input_directions(attributes.Ints("scan_input_directions")),
        output_axes(attributes.Ints("scan_output_axes")),
        output_directions(attributes.Ints("scan_output_directions")),
        batched(attributes.Flag("ortolan_batched")) {}

  static bool Lower(Patch& patch) {
    if (patch.opset() >= 9) return false;
    const Attributes& old = patch.attributes();
    return patch.Upgrade(patch.Inputs(), {{"num_scan_inputs", old.Int("num_scan_inputs")},
                                          {"scan_input_directions", old.Ints("directions")},
                                          {"ortolan_batched", 1}});
  }

  size_t StateCount(size_t inputs, size_t outputs) const {
    const int64_t given = static_cast<int64_t>(inputs) - (batched ? 1 : 0);
    Require(scanned_count >= 1 && scanned_count <= given, "num_scan_inputs {} is outside 1..{}", scanned_count, given);
    const size_t states = given - scanned_count;
    Require(outputs >= states, "needs an output for each of {} states, got {}", states, outputs);
    const auto require_length = [](const std::vector<int64_t>& list, size_t count, std::string_view what) {
      Require(list.empty() || list.size() == count, "needs one entry for each of {} scan {}, got {}", count, what,
              list);
    };
    require_length(input_axes, scanned_count, "inputs");
    require_length(input_directions, scanned_count, "inputs");
    require_length(output_axes, outputs - states, "outputs");
    require_length(output_directions, outputs - states, "outputs");
    return states;
  }

  void Infer(Shapes& io) const {
    const size_t states = StateCount(io.InputCount(), io.OutputCount());
    Dim steps = Dim::UnknownSize();
    if (!batched && io.In(states).shape) steps = io.Shape(states)[NormalizeAxis(Entry(input_axes, 0), io.Rank(states))];
    for (size_t output = 0; output < io.OutputCount(); ++output) {
      const ValueInfo& inner = io.BodyOutput("body", output);
      if (batched) {
        io.Out(output).type =
            output >= states || inner.type == io.In(1 + output).type ? inner.type : DataType::kUnknown;
      } else if (output < states) {
        io.Out(output) = EitherOf(io.In(output), inner);
      } else {
        io.Out(output) = Stacked(inner, Entry(output_axes, output - states), steps);
      }
    }
  }

  // Steps along the first axis of `scanned`. Updates the states, and stacks the other results from place `first` on.
  void Walk(Call& call, std::vector<Value>& states, std::vector<Tensor> scanned, std::vector<Stack>& stacks,
            int64_t first) const {
    Subgraph& body = call.Body("body");
    const int64_t steps = scanned.front().dim(0);
    for (size_t i = 0; i < scanned.size(); ++i) {
      Require(scanned[i].dim(0) == steps, "the scan inputs differ in length: {} and {}", steps, scanned[i].dim(0));
      if (Entry(input_directions, i) != 0) scanned[i] = Reversed(scanned[i]);
    }
    const size_t state_count = states.size();
    std::vector<Value> results(call.OutputCount());
    for (int64_t step = 0; step < steps; ++step) {
      call.context().CheckStop();
      for (const Tensor& each : scanned) states.emplace_back(Selected(each, 0, step));
      body.Run(states, results);
      states.resize(state_count);
      for (size_t output = 0; output < results.size(); ++output) {
        if (output < state_count) {
          states[output] = std::move(results[output]);
        } else if (call.Wants(output)) {
          stacks[output].Put(first + step, results[output].tensor());
        }
        results[output].Clear();
      }
    }
  }

  void Run(Call& call) const {
    const size_t state_count = StateCount(call.InputCount(), call.OutputCount());
    Require(call.Body("body").OutputCount() == call.OutputCount(), "has {} outputs, but its body has {}",
            call.OutputCount(), call.Body("body").OutputCount());
    if (batched) return RunBatch(call, state_count);
    std::vector<Value> states;
    std::vector<Tensor> scanned;
    for (size_t input = 0; input < call.InputCount(); ++input) {
      if (input < state_count) {
        states.push_back(call.Take(input));
      } else {
        scanned.push_back(WithAxisMoved(call.In(input), Entry(input_axes, input - state_count), 0));
      }
    }
    const int64_t steps = scanned.front().dim(0);
    std::vector<Stack> stacks(call.OutputCount(), Stack(call.context(), steps));
    Walk(call, states, std::move(scanned), stacks, 0);
    for (size_t output = 0; output < state_count; ++output) call.Set(output, std::move(states[output]));
    for (size_t output = state_count; output < call.OutputCount(); ++output) {
      if (!call.Wants(output)) continue;
      const ValueInfo& item = call.Body("body").OutputInfo(output);
      Tensor y = stacks[output].Finish(steps, item);
      if (Entry(output_directions, output - state_count) != 0) y = Reversed(y);
      call.Set(output, steps > 0 || item.shape ? WithAxisMoved(y, 0, Entry(output_axes, output - state_count)) : y);
    }
  }

  void RunBatch(Call& call, size_t state_count) const {
    const Tensor& leader = call.In(1 + state_count);
    const int64_t batch = leader.dim(0), steps = leader.dim(1);
    for (size_t input = call.Has(0) ? 0 : 1; input < call.InputCount(); ++input) {
      const Tensor& x = call.In(input);
      Require(x.dim(0) == batch && (input <= state_count || x.dim(1) == steps), "the batches {} and {} differ", x,
              leader);
    }
    std::vector<Stack> stacks;
    for (size_t output = 0; output < call.OutputCount(); ++output) {
      stacks.emplace_back(call.context(), output < state_count ? batch : batch * steps);
    }
    for (int64_t item = 0; item < batch; ++item) {
      call.context().CheckStop();
      const int64_t length = call.Has(0) ? ToInteger(Selected(call.In(0), 0, item)) : steps;
      Require(length >= 0 && length <= steps, "length {} is outside 0..{}", length, steps);
      std::vector<Value> states;
      std::vector<Tensor> scanned;
      for (size_t input = 1; input < call.InputCount(); ++input) {
        const Tensor part = Selected(call.In(input), 0, item);
        input <= state_count ? states.push_back(part) : scanned.push_back(part.Sliced(0, 0, length));
      }
      Walk(call, states, std::move(scanned), stacks, item * steps);
      for (size_t state = 0; state < state_count; ++state) stacks[state].Put(item, states[state].tensor());
    }
    for (size_t output = 0; output < call.OutputCount(); ++output) {
      const ValueInfo& inner = call.Body("body").OutputInfo(output);
      if (output < state_count) {
        call.Set(output, batch == 0 ? call.In(1 + output) : stacks[output].Finish(batch, inner));
      } else if (call.Wants(output)) {
        const Tensor y = stacks[output].Finish(batch * steps, inner);
        Shape shape = {batch, steps};
        shape.append(y.shape().begin() + 1, y.shape().end());
        call.Set(output, y.ViewAs(shape));
      }
    }
  }
};

}  // namespace

Operators ScanOps() {
  static constexpr Operator kOperators[] = {
      Define<Scan>(
          "Scan",
          {.inputs = {0, Arity::kAny}, .outputs = {1, Arity::kAny}, .strided = Traits::kAllInputs, .dynamic = true}),
  };
  return kOperators;
}

}  // namespace ortolan
