#include "ops/quantize/channels_last.h"

#include <algorithm>

#include "base/error.h"
#include "ops/common/tensors.h"

namespace ortolan {

ChannelOrder::ChannelOrder(int64_t rank) {
  Require(rank >= 3 && rank <= kMaxRank, "needs an input known to be [batch, size, ..., channels]");
  to_last_ = ChannelsLast(rank);
}

ChannelOrder ChannelOrder::Of(const Wires& operands) {
  int64_t rank = 0;
  for (const Wire& operand : operands) {
    const Node* source = operand.edge()->producer();
    if (source == nullptr || source->op != "Transpose") continue;
    const std::vector<int64_t> order = source->attributes.Ints("perm");
    const int64_t count = std::ssize(order);
    if (count >= 3 && count <= kMaxRank && std::ranges::equal(order, ChannelsLast(count))) rank = count;
  }
  const auto fits = [&](const Wire& operand) { return operand.rank() == rank || operand.rank() == 0; };
  return rank > 0 && std::ranges::all_of(operands, fits) ? ChannelOrder(rank) : ChannelOrder();
}

Wire ChannelOrder::ToFirst(Wire x) const {
  if (to_last_.empty() || x.rank() == 0) return x;
  Shape to_first(to_last_.size());
  for (int64_t axis = 0; axis < std::ssize(to_last_); ++axis) to_first[to_last_[axis]] = axis;
  return x.patch().Op("Transpose", {x}, {{"perm", to_first}});
}

Wire ChannelOrder::Back(Wire y) const {
  return to_last_.empty() ? y : y.patch().Op("Transpose", {y}, {{"perm", to_last_}});
}

int64_t ChannelOrder::Axis(int64_t axis) const {
  if (to_last_.empty()) return axis;
  const int64_t normalized = NormalizeAxis(axis, std::ssize(to_last_));
  return to_last_[normalized];
}

}  // namespace ortolan
