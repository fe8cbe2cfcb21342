#include "ops/control/body_info.h"

namespace ortolan {

ValueInfo SeenFromOutside(const ValueInfo& inner) { return EitherOf(inner, inner); }

ValueInfo EitherOf(const ValueInfo& a, const ValueInfo& b) {
  ValueInfo either;
  if (a.type == b.type) either.type = a.type;
  if (a.item_type == b.item_type) either.item_type = a.item_type;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return either;
  Dims& shape = either.shape.emplace(*a.shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!shape[axis].known() || shape[axis] != (*b.shape)[axis]) shape[axis] = Dim::UnknownSize();
  }
  return either;
}

ValueInfo Stacked(const ValueInfo& inner, int64_t axis, const Dim& count) {
  ValueInfo stacked = SeenFromOutside(inner);
  if (std::optional<Dims>& shape = stacked.shape) {
    shape->insert(shape->begin() + NormalizeAxis(axis, std::ssize(*shape) + 1), count);
  }
  return stacked;
}

}  // namespace ortolan
