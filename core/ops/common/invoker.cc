#include "ops/common/invoker.h"

#include <algorithm>
#include <cstring>

#include "base/cpu/prefetch.h"
#include "base/integer.h"
#include "graph/shapes.h"
#include "ops/common/tensors.h"

namespace ortolan {
namespace {

template <class Mask>
bool HasBit(Mask mask, size_t index) {
  return (mask >> std::min(index, sizeof(Mask) * 8 - 1) & 1) != 0;
}

DataType Widened(DataType type, Widen widen) {
  if (widen != Widen::kNothing && IsNarrowFloat(type)) return DataType::kFloat32;
  if (widen != Widen::kNumbers || !IsInteger(type)) return type;
  return type == DataType::kUint32 ? DataType::kInt64 : SizeOf(type) < 4 ? DataType::kInt32 : type;
}

// The passes relied on what was inferred at load, so continuing with other shapes could give wrong answers.
void CheckPromise(const ValueInfo& promised, const ValueInfo& actual) {
  const bool kept = (promised.type == DataType::kUnknown || promised.type == actual.type) &&
                    (!promised.shape || !actual.shape ||
                     std::ranges::equal(*promised.shape, *actual.shape,
                                        [](const Dim& a, const Dim& b) { return !a.known() || !b.known() || a == b; }));
  Require(kept, "gives {}, where the model's declarations imply {}", actual, promised);
}

}  // namespace

bool Invoker::Invoke(const Context& context, std::span<const Call::Input> inputs, std::span<Call::Output> outputs,
                     Call::Site& site) {
  MakeDense(context, inputs, site);
  if (traits_.dynamic) {
    Call call(context, inputs, outputs, site);
    operation_.Run(call);
    return true;
  }
  if (!UpdateSignature(inputs) || plan_ == Plan::kNone) Infer(inputs, outputs);
  if (plan_ == Plan::kGuardFailed) return false;
  if (plan_ == Plan::kRunWidened) {
    RunWidened(context, inputs, outputs, site);
  } else if (Call call(context, inputs, outputs, site); plan_ == Plan::kRun) {
    operation_.Run(call);
  } else {
    for (size_t output = 0; output < outputs.size(); ++output) {
      if (call.Wants(output)) call.Out(output);
    }
  }
  Finish(context, outputs);
  return true;
}

void Invoker::Prefetch() const {
  ortolan::Prefetch(&operation_);
  ortolan::Prefetch(signature_.data(), signature_.size());
  ortolan::Prefetch(results_.data(), results_.size());
  ortolan::Prefetch(promised_.data(), promised_.size());
}

void Invoker::MakeDense(const Context& context, std::span<const Call::Input> inputs, const Call::Site& site) const {
  for (size_t input = 0; input < inputs.size(); ++input) {
    Value* value = inputs[input].value;
    if (value == nullptr) continue;
    if (!value->is_tensor()) {
      if (!traits_.dynamic) Refuse("needs a tensor as {}, got {}", Quoted{site.InputName(input)}, *value);
    } else if (!value->tensor().dense() && !HasBit(traits_.strided, input)) {
      *value = Dense(context, value->tensor());
    }
  }
}

bool Invoker::UpdateSignature(std::span<const Call::Input> inputs) {
  bool same = true;
  size_t length = 0;
  const auto note = [&](int64_t word) {
    if (length == signature_.size()) signature_.push_back(~word);
    same &= std::exchange(signature_[length++], word) == word;
  };
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].value == nullptr) continue;
    const Tensor& tensor = inputs[input].value->tensor();
    note(tensor.rank() << 8 | static_cast<int64_t>(tensor.type()));
    for (const int64_t size : tensor.shape()) note(size);
    if (!HasBit(inspected_, input)) continue;
    if (tensor.size() > Shapes::kMaxContents || !tensor.dense() || tensor.type() == DataType::kString) return false;
    for (size_t offset = 0; offset < tensor.bytes(); offset += sizeof(int64_t)) {
      int64_t word = 0;
      std::memcpy(&word, tensor.raw() + offset, std::min(sizeof(word), tensor.bytes() - offset));
      note(word);
    }
  }
  return same;
}

void Invoker::Infer(std::span<const Call::Input> inputs, std::span<Call::Output> outputs) {
  plan_ = Plan::kNone;
  SmallVector<ValueInfo, 4> infos(inputs.size());
  SmallVector<Shapes::Input, 4> given(inputs.size());
  bool widens = false;
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].value == nullptr) continue;
    const Tensor& tensor = inputs[input].value->tensor();
    infos[input].type = tensor.type();
    infos[input].shape.emplace(tensor.shape().begin(), tensor.shape().end());
    given[input] = {&infos[input], nullptr, &tensor};
    widens |= Widened(tensor.type(), traits_.widen) != tensor.type();
  }
  SmallVector<Shapes::Output, 1> inferred(outputs.size());
  for (size_t output = 0; output < outputs.size(); ++output) inferred[output].wanted = outputs[output].value != nullptr;

  Shapes io(given, inferred, nullptr);
  bool guards_hold = true;
  try {
    operation_.Infer(io);
  } catch (const Shapes::Deferred&) {
    guards_hold = false;
  }
  if (std::exchange(inspected_, io.inspected()) != io.inspected()) UpdateSignature(inputs);
  if (!guards_hold) {
    plan_ = Plan::kGuardFailed;
    return;
  }

  results_.resize(outputs.size());
  bool all_empty = true;
  for (size_t output = 0; output < outputs.size(); ++output) {
    const ValueInfo& info = inferred[output].info;
    Result& result = results_[output];
    result = {info.type, info.shape ? ToShape(*info.shape) : std::nullopt};
    outputs[output].type = Widened(info.type, traits_.widen);
    outputs[output].shape = result.shape ? &*result.shape : nullptr;
    const bool empty = result.shape && ElementCount(*result.shape) == 0;
    if (!inferred[output].wanted) continue;
    Require(info.type != DataType::kUnknown, "has no output {}", output);
    CheckPromise(promised_[output], info);
    all_empty &= empty;
  }
  plan_ = all_empty ? Plan::kAllEmpty : widens ? Plan::kRunWidened : Plan::kRun;
}

void Invoker::RunWidened(const Context& context, std::span<const Call::Input> inputs,
                         std::span<const Call::Output> outputs, Call::Site& site) const {
  std::vector<Value> values(inputs.size());
  std::vector<Call::Input> widened(inputs.begin(), inputs.end());
  for (size_t input = 0; input < inputs.size(); ++input) {
    if (inputs[input].value == nullptr) continue;
    const Tensor& tensor = inputs[input].value->tensor();
    const DataType type = Widened(tensor.type(), traits_.widen);
    if (type == tensor.type()) continue;
    values[input] = Converted(context, tensor, type);
    widened[input] = {&values[input], true};
  }
  Call call(context, widened, outputs, site);
  operation_.Run(call);
}

void Invoker::Finish(const Context& context, std::span<const Call::Output> outputs) const {
  for (size_t output = 0; output < outputs.size(); ++output) {
    Value* value = outputs[output].value;
    if (value == nullptr) continue;
    Require(value->is_tensor(), "has no output {}", output);
    if (value->tensor().type() != results_[output].type) {
      *value = Converted(context, value->tensor(), results_[output].type);
    }
  }
}

}  // namespace ortolan
