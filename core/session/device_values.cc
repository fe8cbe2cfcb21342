#include "session/device_values.h"

#include <algorithm>

#include "runtime/device.h"

namespace ortolan {
namespace {

bool Overlap(const Tensor& a, const Tensor& b) {
  return a && b && SamePlace(a.device(), b.device()) && a.raw() < b.raw() + b.bytes() && b.raw() < a.raw() + a.bytes();
}

bool Coincide(const Tensor& a, const Tensor& b) {
  return a && b && SamePlace(a.device(), b.device()) && a.raw() == b.raw() && a.type() == b.type() &&
         a.shape() == b.shape();
}

bool MayWrite(const DirectOutput& direct, std::span<const DeviceOutput> wishes, std::span<const Value> inputs) {
  const Tensor& target = wishes[direct.output].target;
  if (!target || !SamePlace(target.device(), direct.device)) return false;
  for (int64_t input = 0; input < std::ssize(inputs); ++input) {
    if (!inputs[input].is_tensor() || !Overlap(inputs[input].tensor(), target)) continue;
    if (input != direct.shared_input || !Coincide(inputs[input].tensor(), target)) return false;
  }
  return std::ranges::count_if(wishes, [&](const DeviceOutput& wish) { return Overlap(wish.target, target); }) <= 1;
}

}  // namespace

void BringInputsToHost(std::span<Value> inputs) {
  for (Value& input : inputs) {
    if (input.is_tensor() && input.tensor().device() != nullptr) input = MovedTo(Context(), input.tensor(), nullptr);
  }
}

void AppendTargets(std::span<const DirectOutput> direct, std::span<const DeviceOutput> wishes,
                   std::vector<Value>& inputs) {
  const size_t own = inputs.size();
  inputs.resize(own + direct.size());
  for (size_t i = 0; i < direct.size() && !wishes.empty(); ++i) {
    if (MayWrite(direct[i], wishes, std::span(inputs).first(own))) inputs[own + i] = wishes[direct[i].output].target;
  }
}

Tensor Deliver(const Tensor& output, const DeviceOutput& wish) {
  if (wish.stays && (output.Exclusive() || Coincide(output, wish.target))) return output;
  Tensor copy =
      wish.stays ? output.device()->Allocate(output.type(), output.shape()) : Tensor(output.type(), output.shape());
  Transfer(output, copy);
  return copy;
}

}  // namespace ortolan
