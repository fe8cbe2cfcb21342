#include "graph/call.h"

#include "base/error.h"

namespace ortolan {

const Value& Call::InValue(size_t input) const {
  Require(Has(input), "input {} is missing", input);
  return *inputs_[input].value;
}

Value Call::Take(size_t input) {
  const Value& value = InValue(input);
  if (!inputs_[input].dies) return value;
  Value taken = std::move(*inputs_[input].value);
  inputs_[input].value->Clear();
  return taken;
}

const Shape& Call::OutShape(size_t output) const {
  const Shape* shape = Planned(output).shape;
  if (shape == nullptr) Fail(ErrorCode::kFail, "internal error: the shape rule left output {} unknown", output);
  return *shape;
}

Tensor Call::Out(size_t output, const Shape& shape) {
  const Output& planned = Planned(output);
  return Keep(output, Tensor(planned.type, shape, *planned.memory));
}

Tensor Call::OutInOrder(size_t output, std::span<const int64_t> order) {
  const Output& planned = Planned(output);
  return Keep(output, Tensor(planned.type, OutShape(output), order, *planned.memory));
}

Tensor Call::OutInPlace(size_t output, size_t input) {
  const Tensor& source = In(input);
  const Output& planned = Planned(output);
  const bool fits = inputs_[input].dies && source.Exclusive() && source.buffer().allocator() == planned.memory &&
                    SizeOf(source.type()) == SizeOf(planned.type) && source.type() != DataType::kString &&
                    source.shape() == OutShape(output) && (source.dense() || source.DenseOrder());
  return fits ? Keep(output, source.Reinterpreted(planned.type)) : Tensor();
}

void Call::Set(size_t output, Value value) {
  if (Wants(output)) *outputs_[output].value = std::move(value);
}

const Call::Output& Call::Planned(size_t output) const {
  Require(output < outputs_.size(), "output {} is missing", output);
  return outputs_[output];
}

Tensor Call::Keep(size_t output, Tensor tensor) {
  if (Wants(output)) {
    Set(output, tensor);
  } else {
    unread_.push_back(tensor);
  }
  return tensor;
}

}  // namespace ortolan
