// Operators that decide whether, and how often, a graph runs.

#include "base/memory/memory_guard.h"
#include "ops/common/family.h"
#include "ops/control/body_info.h"
#include "ops/control/stack.h"

namespace ortolan {
namespace {

bool IsTrue(const Value& condition) {
  Require(condition.is_tensor() && condition.tensor().type() == DataType::kBool && condition.tensor().size() == 1,
          "a condition must be one bool, got {}", condition);
  return *condition.tensor().raw() != std::byte{0};
}

struct If {
  void Infer(Shapes& io) const {
    for (size_t output = 0; output < io.OutputCount(); ++output) {
      io.Out(output) = EitherOf(io.BodyOutput("then_branch", output), io.BodyOutput("else_branch", output));
    }
  }

  void Run(Call& call) const {
    std::vector<Value> results(call.OutputCount());
    call.Body(IsTrue(call.InValue(0)) ? "then_branch" : "else_branch").Run({}, results);
    for (size_t output = 0; output < results.size(); ++output) call.Set(output, std::move(results[output]));
  }
};

// The node's inputs are the trip count, a condition and the loop-carried values. Its outputs are the final carried
// values and the scan outputs. The body takes the iteration number, the condition and the carried values, and gives the
// next condition first.
struct Loop {
  static constexpr size_t kFirstCarried = 2;

  static size_t CarriedCount(size_t inputs) { return std::max(inputs, kFirstCarried) - kFirstCarried; }

  // Sets the shape of the body's iteration number: a scalar, or as in onnxruntime [1] if the body declares that.
  static bool Lower(Patch& patch) {
    for (const Body& body : patch.root().bodies) {
      const std::vector<ValueInfo>& declared = body.graph->declared_inputs;
      if (declared.empty()) continue;
      const bool vector = declared.front().shape && declared.front().shape->size() == 1;
      body.graph->inputs.front()->info = {DataType::kInt64, vector ? Dims{1} : Dims()};
    }
    return false;
  }

  void Infer(Shapes& io) const {
    const size_t carried = CarriedCount(io.InputCount());
    const Dim trips = Dim::UnknownSize();
    for (size_t output = 0; output < io.OutputCount(); ++output) {
      const ValueInfo& inner = io.BodyOutput("body", 1 + output);
      io.Out(output) = output < carried ? EitherOf(io.In(kFirstCarried + output), inner) : Stacked(inner, 0, trips);
    }
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Subgraph& body = call.Body("body");
    const size_t carried = CarriedCount(call.InputCount());
    Require(body.OutputCount() > std::max(carried, call.OutputCount()),
            "the body must give a condition and {} more outputs, but has {} in all",
            std::max(carried, call.OutputCount()), body.OutputCount());
    Require(body.InputCount() == kFirstCarried + carried,
            "the body must take the trip's number, a condition and {} carried values, but has {} inputs", carried,
            body.InputCount());
    const std::optional<Dims>& number_shape = body.InputInfo(0).shape;
    const int64_t limit = call.Has(0) ? ToInteger(call.In(0)) : INT64_MAX;

    std::vector<Value> inputs(kFirstCarried + carried), results(body.OutputCount());
    inputs[1] = call.Has(1) ? call.Take(1) : Tensor::Scalar(true);
    for (size_t input = kFirstCarried; input < inputs.size(); ++input) inputs[input] = call.Take(input);
    std::vector<Stack> stacks(std::max(call.OutputCount(), carried) - carried, Stack(context));

    Tensor number;
    int64_t trip = 0;
    // As in onnxruntime, the body's condition counts even where the node has none.
    for (; trip < limit && IsTrue(inputs[1]); ++trip) {
      context.CheckStop();
      if (!number || !number.Exclusive()) {
        number = call.Temporary(DataType::kInt64, Shape(number_shape ? number_shape->size() : 0, 1));
      }
      *number.data<int64_t>() = trip;
      inputs[0] = number;
      body.Run(inputs, results);
      for (size_t i = 0; i <= carried; ++i) inputs[1 + i] = std::move(results[i]);
      for (size_t output = carried; output < call.OutputCount(); ++output) {
        if (call.Wants(output)) stacks[output - carried].Put(trip, results[1 + output].tensor());
      }
      for (Value& result : results) result.Clear();
    }

    for (size_t output = 0; output < call.OutputCount(); ++output) {
      if (!call.Wants(output)) continue;
      call.Set(output, output < carried ? std::move(inputs[kFirstCarried + output])
                                        : stacks[output - carried].Finish(trip, body.OutputInfo(1 + output)));
    }
  }
};

// Runs its body on each item of some sequences. An input that is no sequence goes to every run whole.
struct SequenceMap {
  void Infer(Shapes&) const {}

  void Run(Call& call) const {
    Subgraph& body = call.Body("body");
    const size_t count = call.InValue(0).items().size();
    const auto is_sequence = [&](size_t input) { return call.InValue(input).kind() == Value::Kind::kSequence; };
    for (size_t input = 1; input < call.InputCount(); ++input) {
      Require(!is_sequence(input) || call.InValue(input).items().size() == count,
              "the sequences {} and {} differ in length", call.Name(0), call.Name(input));
    }
    std::vector<Value> inputs(call.InputCount()), results(call.OutputCount());
    std::vector<std::vector<Value>> sequences(results.size());
    for (std::vector<Value>& sequence : sequences) {
      ClaimMemory(count * sizeof(Value));
      sequence.reserve(count);
    }
    for (size_t item = 0; item < count; ++item) {
      call.context().CheckStop();
      for (size_t input = 0; input < inputs.size(); ++input) {
        inputs[input] = is_sequence(input) ? call.InValue(input).items()[item] : call.InValue(input);
      }
      body.Run(inputs, results);
      for (size_t output = 0; output < results.size(); ++output) {
        Require(results[output].is_tensor(), "the body must give tensors, got {}", results[output]);
        sequences[output].push_back(std::move(results[output]));
      }
    }
    for (size_t output = 0; output < results.size(); ++output) {
      call.Set(output, Value::Sequence(std::move(sequences[output])));
    }
  }
};

}  // namespace

Operators FlowOps() {
  constexpr Arity kSome{1, Arity::kAny};
  static constexpr Operator kOperators[] = {
      Define<If>("If", {.outputs = kSome, .dynamic = true}),
      Define<Loop>("Loop", {.inputs = {0, Arity::kAny}, .outputs = kSome, .strided = ~0b11U, .dynamic = true}),
      Define<SequenceMap>("SequenceMap", {.inputs = kSome, .outputs = kSome, .dynamic = true}),
  };
  return kOperators;
}

}  // namespace ortolan
