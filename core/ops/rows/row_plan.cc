#include "ops/rows/row_plan.h"

#include "ops/common/family.h"

namespace ortolan {
namespace {

constexpr int64_t kIntegersOfRows = sizeof(PlannedRows) / sizeof(int64_t);

struct SizeCheck {
  std::vector<int64_t> axes, sizes, relations;

  void Infer(Shapes& io) const { io.Out(0) = {DataType::kInt64, Dims{2}}; }

  void Run(Call& call) const {
    Dims symbols;
    for (size_t i = 0; i < axes.size(); ++i) symbols.push_back(call.In(i).dim(axes[i]));
    const bool holds = RelationsHold(relations, symbols);
    std::span<const int64_t> rest = sizes;
    Tensor result = call.Out(0);
    for (int64_t& size : result.values<int64_t>()) size = holds ? Decode(rest, symbols).value() : 0;
  }
};

struct PickPlanner {
  Pick pick;

  void Infer(Shapes& io) const { InferPlan(io); }

  void Run(Call& call) const {
    const int64_t tokens = call.In(0).data<int64_t>()[1];
    const PlannedRows rows = {pick.Among(tokens), {0, tokens}};
    WritePlan(call, std::span(&rows, pick.count < tokens ? 1 : 0), tokens);
  }
};

}  // namespace

std::span<const PlannedRows> RowsOfPlan(const Tensor& rows) {
  return {reinterpret_cast<const PlannedRows*>(rows.data<int64_t>()), static_cast<size_t>(rows.dim(0))};
}

void InferPlan(Shapes& io) {
  io.Out(kPlanSizes) = {DataType::kInt64, Dims{int64_t{kPlanSizeCount}}};
  io.Out(kPlanRows) = {DataType::kInt64, Dims{Dim::UnknownSize(), kIntegersOfRows}};
}

void WritePlan(Call& call, std::span<const PlannedRows> rows, int64_t tokens) {
  Tensor sizes = call.Out(kPlanSizes), ranges = call.Out(kPlanRows, {std::ssize(rows), kIntegersOfRows});
  std::ranges::copy(rows, reinterpret_cast<PlannedRows*>(ranges.data<int64_t>()));
  int64_t kept = 0;
  for (const PlannedRows& sequence : rows) kept += sequence.kept.size();
  std::ranges::copy(rows.empty() ? Shape{1, 1, 1} : Shape{std::ssize(rows), tokens, kept}, sizes.data<int64_t>());
}

bool Encode(const SizeRelation& relation, FunctionRef<std::optional<int64_t>(const Dim& symbol)> number_of,
            std::vector<int64_t>& code) {
  code.insert(code.end(), {relation.multiple ? 1 : 0, std::ssize(relation.left), std::ssize(relation.right)});
  const auto encode = [&](const Dim& size) { return Encode(size, number_of, code); };
  return std::ranges::all_of(relation.left, encode) && std::ranges::all_of(relation.right, encode);
}

bool RelationsHold(std::span<const int64_t> code, std::span<const Dim> symbols) {
  const auto next_product = [&](int64_t factors) {
    Dim product = 1;
    for (; factors > 0; --factors) product = product * Decode(code, symbols);
    return product.value();
  };
  try {
    while (!code.empty()) {
      const std::span<const int64_t> head = code.first(3);
      code = code.subspan(head.size());
      const int64_t left = next_product(head[1]), right = next_product(head[2]);
      if (left <= 0 || right <= 0 || (head[0] != 0 ? left % right != 0 : left != right)) return false;
    }
    return true;
  } catch (const Error&) {
    return false;  // A size overflows or is divided by zero, which the model's own nodes will report.
  }
}

BoundOperation CheckSizes(std::vector<int64_t> axes, std::vector<int64_t> sizes, std::vector<int64_t> relations) {
  static constexpr Operator kRecord = {"ortolan:CheckSizes", {.strided = Traits::kAllInputs}};
  return {&kRecord, Share(new OperationOf<SizeCheck>({std::move(axes), std::move(sizes), std::move(relations)}))};
}

BoundOperation PlanPick(Pick pick) {
  static constexpr Operator kRecord = {"ortolan:PlanReadRows"};
  return {&kRecord, Share(new OperationOf<PickPlanner>({pick}))};
}

}  // namespace ortolan
