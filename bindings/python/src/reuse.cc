#include "reuse.h"

#include <algorithm>

#include "devices.h"
#include "text.h"
#include "values.h"

namespace ortolan::python {

Targets::Targets(const Session& session, nb::handle arrays, std::vector<Value>& inputs, Lenders& lenders) {
  if (arrays.is_none()) return;
  for (const auto [name, array] : nb::cast<nb::dict>(arrays)) {
    if (array.is_none() || IsDeviceTensor(array)) {
      on_devices_.resize(session.outputs().size());
      on_devices_[session.OutputIndex(ToText(name))] = {true, array.is_none() ? Tensor() : BorrowDeviceTensor(array)};
      continue;
    }
    Tensor target = DonateArray(array, lenders);
    if (!target || target.size() == 0) continue;
    const auto overlaps = [&](const Value& input) {
      return input.is_tensor() && input.tensor().device() == nullptr &&
             input.tensor().raw() < target.raw() + target.bytes() &&
             target.raw() < input.tensor().raw() + input.tensor().bytes();
    };
    if (std::ranges::count_if(inputs, overlaps) != 1) continue;
    Value& input = *std::ranges::find_if(inputs, overlaps);
    const Tensor& given = input.tensor();
    if (given.raw() != target.raw() || given.type() != target.type() || given.shape() != target.shape()) continue;
    donations_.push_back(
        {session.OutputIndex(ToText(name)), nb::borrow(array), target.raw(), target.type(), target.shape()});
    input = std::move(target);
  }
}

nb::object Targets::Result(size_t output, const Value& value) const {
  for (const Donation& donation : donations_) {
    if (!value.is_tensor() || value.tensor().device() != nullptr || value.tensor().raw() != donation.data) continue;
    const Tensor& tensor = value.tensor();
    const bool there = donation.output == output && donation.type == tensor.type() && donation.shape == tensor.shape();
    return there ? donation.array : ToArray(tensor.Clone(), true);
  }
  return ToPython(value, true);
}

}  // namespace ortolan::python
