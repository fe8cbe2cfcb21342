// Turns the product of one-hot rows and a matrix into a lookup, and moves elementwise work into small tables.

#include <algorithm>
#include <cmath>

#include "ops/math/scalar_step.h"
#include "passes/engine/pattern.h"
#include "passes/rules.h"
#include "tensor/convert.h"

namespace ortolan {
namespace {

// A larger table takes too long to rewrite at load, and may be mapped or shared.
constexpr int64_t kLargestTable = 1 << 20;

// Rows with a 1 in the column that an index names, and zeros alone for an index that is out of range.
struct OneHotRows {
  Wire indices;
  bool wraps;  // Whether a negative index counts from the end.
};

bool HoldsIndices(const Edge* edge) {
  return edge->info.shape && (edge->info.type == DataType::kInt32 || edge->info.type == DataType::kInt64);
}

// JAX and TensorFlow compare a column of indices with the row 0, 1, 2 and so on.
std::optional<OneHotRows> ComparedWithRange(Patch& patch, const Node& equal, int64_t depth) {
  for (const size_t side : {0, 1}) {
    Edge* column = equal.In(side);
    const Tensor& range = equal.In(1 - side)->constant;
    if (!HoldsIndices(column) || !range || range.rank() == 0 || range.size() != depth || range.dim(-1) != depth ||
        std::ssize(*column->info.shape) < range.rank() || column->info.shape->back() != 1) {
      continue;
    }
    int64_t next = 0;
    if (!std::ranges::all_of(ToIntegers(range), [&](int64_t value) { return value == next++; })) continue;
    return OneHotRows{patch.Op("Squeeze", {patch.Use(column), patch.Ints({-1})}), false};
  }
  return std::nullopt;
}

std::optional<OneHotRows> AsOneHotRows(Patch& patch, const Edge* rows, int64_t depth) {
  if (!rows->info.shape || rows->info.shape->empty() || rows->info.shape->back() != depth) return std::nullopt;
  const int64_t last_axis = std::ssize(*rows->info.shape) - 1;
  if (const Node* cast = MadeBy(rows, "Cast")) rows = cast->In(0);
  if (const Node* equal = MadeBy(rows, "Equal")) return ComparedWithRange(patch, *equal, depth);
  const Node* node = MadeBy(rows, "OneHot");
  if (node == nullptr || !HoldsIndices(node->In(0))) return std::nullopt;
  const Tensor& values = node->In(2)->constant;
  const int64_t axis = node->attributes.Int("axis", -1);
  if ((axis != -1 && axis != last_axis) || !values || !IsNumber(values.type()) ||
      ToDoubles(values) != std::vector<double>{0, 1}) {
    return std::nullopt;
  }
  return OneHotRows{patch.Use(node->In(0)), true};
}

// The table is the matrix, a row of zeros, and the matrix again if indices wrap. Clipping an index to the row of zeros,
// counted from either end, then takes care of those that are out of range.
bool LookUpOneHotProduct(Patch& patch, const Context& /*context*/) {
  const Tensor* matrix = patch.In(1).constant();
  if (matrix == nullptr || matrix->type() != DataType::kFloat32 || matrix->size() == 0 ||
      matrix->size() > kLargestTable || patch.Optional(2)) {
    return false;
  }
  const int64_t depth = matrix->dim(0), columns = matrix->dim(1);
  const std::optional<OneHotRows> rows = AsOneHotRows(patch, patch.In(0).edge(), depth);
  if (!rows) return false;
  const std::span<const float> weights = matrix->values<float>();
  if (!std::ranges::all_of(weights, [](float weight) { return std::isfinite(weight); })) {
    return patch.Decline("a weight is not finite, so its product with zero is not zero");
  }
  const int64_t wrapped = rows->wraps ? depth : 0;
  Tensor table(DataType::kFloat32, {depth + 1 + wrapped, columns});
  float* after_zeros = std::fill_n(std::ranges::copy(weights, table.data<float>()).out, columns, 0.0F);
  std::copy_n(weights.begin(), wrapped * columns, after_zeros);
  const auto bound = [&](int64_t index) { return patch.Scalar(static_cast<double>(index), rows->indices); };
  const Wire indices = patch.Op("Clip", {rows->indices, bound(-1 - wrapped), bound(depth)});
  return patch.Replace(patch.Op("Gather", {patch.Constant(std::move(table)), indices}));
}

// f(Gather(table, indices), constants) is Gather(f(table, constants), indices), if f treats all rows alike.
bool ApplyToTable(Patch& patch, const Context& /*context*/) {
  const Node& root = patch.root();
  Node* gather = nullptr;
  for (const Edge* input : root.inputs) {
    if (input == nullptr || input->constant) continue;
    if (gather != nullptr || (gather = MadeBy(input, "Gather")) == nullptr) return false;
  }
  if (gather == nullptr || !ScalarStepOf(root)) return false;
  const Edge *rows = gather->outputs[0], *result = root.outputs[0];
  const Tensor& table = gather->In(0)->constant;
  if (!table || table.type() != DataType::kFloat32 || table.rank() != 2 || table.size() > kLargestTable ||
      gather->In(0)->readers().size() > 1 || gather->attributes.Int("axis", 0) != 0 || rows->readers().size() > 1 ||
      !rows->info.shape || result->info.shape != rows->info.shape || result->info.type != table.type()) {
    return false;
  }
  Wires inputs = patch.Inputs();
  for (Wire& input : inputs) {
    const Tensor* constant = input.constant();
    if (constant == nullptr && input) input = patch.Use(gather->In(0));
    if (constant == nullptr || constant->rank() == 0) continue;
    if (constant->size() != constant->dim(-1)) return false;
    input = patch.Constant(constant->ViewAs({constant->size()}));
  }
  patch.Absorb(*gather);
  return patch.Replace(patch.Op("Gather", {patch.Op(root.op, inputs, root.attributes), patch.Use(gather->In(1))}));
}

}  // namespace

Rules LookupRules() {
  static constexpr Rule kRules[] = {
      {"ortolan:Linear",
       LookUpOneHotProduct,
       "one-hot product as lookup",
       {.matches = "Equal OneHot", .makes = "CastLike Clip Gather Squeeze"}},
      {"", ApplyToTable, "elementwise work into table", {.matches = "Gather"}},
  };
  return kRules;
}

}  // namespace ortolan
