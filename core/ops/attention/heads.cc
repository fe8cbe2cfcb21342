#include "ops/attention/heads.h"

namespace ortolan {

int64_t HeadCount(const Attributes& attributes, std::string_view name, bool required) {
  constexpr int64_t kMostHeads = 1 << 20;
  const int64_t heads = required ? attributes.Int(name) : attributes.Int(name, 0);
  Require(heads >= (required ? 1 : 0) && heads <= kMostHeads, "{} must be from 1 to {}, got {}", name, kMostHeads,
          heads);
  return heads;
}

Dims HeadsShape(const Dims& shape, std::string_view role, int64_t heads) {
  if (shape.size() == 4) return shape;
  Require(shape.size() == 3, "{} must have rank 3 or 4, but has the shape {}", role, shape);
  Require(heads > 0, "{} has rank 3, so an attribute must give its number of heads", role);
  const Dim size = FloorDivide(shape[2], heads);
  Require(MayEqual(size * heads, shape[2]), "the last axis of {} {} does not divide into {} heads", role, shape, heads);
  return {shape[0], heads, shape[1], size};
}

Dims PackedShape(const Dims& heads) { return {heads[0], heads[2], heads[1] * heads[3]}; }

Dims AttendedShape(const Dims& query, const Dims& key, const Dims& value) {
  const auto require = [&](bool holds, std::string_view what) {
    Require(holds, "{}: as [batch, heads, tokens, size], the query is {}, the key {} and the value {}", what, query,
            key, value);
  };
  require(query.size() == 4 && key.size() == 4 && value.size() == 4, "each must have four axes");
  require(MayEqual(query[0], key[0]) && MayEqual(query[0], value[0]), "the batch sizes differ");
  require(MayEqual(query[3], key[3]), "queries and keys differ in size");
  require(MayEqual(key[1], value[1]) && MayEqual(key[2], value[2]), "each key needs a value");
  require(key[1] != 0 && (!query[1].known() || !key[1].known() || query[1].value() % key[1].value() == 0),
          "the query's heads do not divide among the key's");
  return {query[0], query[1], query[2], value[3]};
}

Dims AfterPast(const Shapes& io, size_t past, std::string_view role, const Dims& fresh) {
  if (!io.Has(past)) return fresh;
  const Dims& before = io.Shape(past);
  Require(before.size() == 4 && MayEqual(before, {fresh[0], fresh[1], before[2], fresh[3]}),
          "{} must have the shape [{}, {}, tokens, {}], but has {}", role, fresh[0], fresh[1], fresh[3], before);
  Dims whole = fresh;
  for (size_t axis = 0; axis < 4; ++axis) {
    if (before[axis].known()) whole[axis] = before[axis];
  }
  whole[2] = before[2] + fresh[2];
  return whole;
}

Tensor SplitHeads(const Tensor& x, int64_t heads) {
  if (x.rank() == 4) return x;
  const Shape &shape = x.shape(), &strides = x.strides();
  const int64_t size = shape[2] / heads;
  return x.Strided({shape[0], heads, shape[1], size}, {strides[0], size * strides[2], strides[1], strides[2]});
}

Tensor PackHeads(const Tensor& x) {
  return x.Permuted(kTokensOutermost).ViewAs({x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

QueryKeyValue<Dims> ProjectedShapes(const Shapes& io, int64_t heads, int64_t key_heads) {
  Require(io.Has(1) == io.Has(2), "the key and the value must be given together");
  Dims query = HeadsShape(io.Shape(0, 3), "the query", io.Has(1) ? heads : heads + 2 * key_heads);
  query[1] = heads;
  const auto other = [&](size_t input, std::string_view role) {
    return io.Has(input) ? HeadsShape(io.Shape(input, 3), role, key_heads)
                         : Dims{query[0], key_heads, query[2], query[3]};
  };
  return {query, other(1, "the key"), other(2, "the value")};
}

QueryKeyValue<Tensor> ProjectedHeads(const Call& call, int64_t heads, int64_t key_heads) {
  if (call.Has(1)) {
    return {SplitHeads(call.In(0), heads), SplitHeads(call.In(1), key_heads), SplitHeads(call.In(2), key_heads)};
  }
  const Tensor all = SplitHeads(call.In(0), heads + 2 * key_heads);
  return {all.Sliced(1, 0, heads), all.Sliced(1, heads, key_heads), all.Sliced(1, heads + key_heads, key_heads)};
}

}  // namespace ortolan
