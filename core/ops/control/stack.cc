#include "ops/control/stack.h"

#include <algorithm>

#include "ops/common/tensors.h"
#include "ops/shape/elements.h"
#include "ops/shape/layout.h"

namespace ortolan {

void Stack::Put(int64_t place, const Tensor& item) {
  constexpr int64_t kShortItem = 4096;
  if (!items_) {
    type_ = item.type();
    item_shape_ = item.shape();
  }
  Require(item.type() == type_ && item.shape() == item_shape_,
          "a scan output must be alike on every trip, but was {}{} and then {}", type_, item_shape_, item);
  Reserve(place + 1);
  ZeroUpTo(place);
  if (item.dense() && item.size() <= kShortItem) {
    CopyElements(context_, item, 0, items_, place * item.size(), item.size());
  } else {
    Copy(context_, item, Selected(items_, 0, place));
  }
  filled_ = place + 1;
}

Tensor Stack::Finish(int64_t count, const ValueInfo& item) {
  if (!items_) {
    type_ = item.type == DataType::kUnknown ? DataType::kFloat32 : item.type;
    for (const Dim& size : item.shape.value_or(Dims())) item_shape_.push_back(size.known() ? size.value() : 0);
  }
  Reserve(count);
  ZeroUpTo(count);
  return items_.Sliced(0, 0, count);
}

void Stack::Reserve(int64_t count) {
  if (items_ && count <= items_.shape()[0]) return;
  Shape shape = item_shape_;
  shape.insert(shape.begin(), std::max({count, expected_, 2 * filled_}));
  Tensor larger(type_, std::move(shape), context_.memory());
  if (items_) Copy(context_, items_.Sliced(0, 0, filled_), larger.Sliced(0, 0, filled_));
  items_ = std::move(larger);
}

void Stack::ZeroUpTo(int64_t place) {
  if (place > filled_) Zero(context_, items_.Sliced(0, filled_, place - filled_));
}

}  // namespace ortolan
