#include "providers/cpu/weights/shared_tables.h"

#include <algorithm>

#include "kernels/elementwise/convert.h"
#include "kernels/gemm/packed_matrix.h"
#include "ops/common/tensors.h"
#include "ops/common/weights.h"
#include "ops/index/locators.h"
#include "ops/shape/rules.h"
#include "providers/cpu/ops/fused_epilogue.h"
#include "providers/cpu/ops/packed_linear.h"

namespace ortolan {
namespace {

constexpr Operator kGatherRecord = {"cpu:Gather", {.inputs = 1}};

// Columns are slower to read than rows, which only the memory of a large table repays.
constexpr int64_t kFewestElements = 1 << 18;

class PackedGather final : public Operation {
 public:
  PackedGather(DataType type, std::string name, Owned<MatrixLayout> table)
      : type_(type), name_(std::move(name)), table_(std::move(table)) {}

  void Infer(Shapes& io) const override {
    io.Out(0).type = type_;
    RequireIndices(io, 0);
    Dims shape = io.Shape(0);
    shape.push_back(table_.layout.depth);
    io.Out(0).shape = std::move(shape);
  }

  void Run(Call& call) const override {
    const Context& context = call.context();
    const Tensor indices = Converted(context, call.In(0), DataType::kInt64);
    Tensor y = call.Out(0);
    const int64_t size = table_.layout.depth;
    const Scratch<float> entry(context, size, context.threads());
    for (const int64_t index : indices.values<int64_t>()) Position(index, table_.layout.columns(), {name_});
    context.ParallelFor(indices.size(), 8 * static_cast<double>(size), [&](Chunk chunk) {
      float* floats = entry.data(chunk.thread);
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        ReadColumn(table_, Position(indices.data<int64_t>()[i], table_.layout.columns(), {name_}), floats);
        ConvertRun(DataType::kFloat32, floats, type_, y.raw() + i * size * SizeOf(type_), size);
      }
    });
  }

 private:
  DataType type_;
  std::string name_;
  Owned<MatrixLayout> table_;
};

bool ReadsRowsOfLargeTable(Patch& patch) {
  const Wire table = patch.In(0);
  const int64_t axis = patch.attributes().Int("axis", 0);
  return IsFloatConstant(table) && table.constant()->rank() == 2 && table.constant()->size() >= kFewestElements &&
         (axis == 0 || axis == -2);
}

void ShareTable(Graph& graph, const Context& context, Node& gather, std::span<const Owned<MatrixLayout>> candidates) {
  Patch patch(gather);
  if (!ReadsRowsOfLargeTable(patch)) return;
  const Edge& table = *gather.In(0);
  // Products of the same size are few, but nothing stops a model from having thousands.
  constexpr int kMostTries = 8;
  int tries = 0;
  for (const Owned<MatrixLayout>& packed : candidates) {
    if (table.constant.shape() != Shape{packed.layout.columns(), packed.layout.depth}) continue;
    const Tensor floats = Converted(context, WithoutSubnormals(context, table.constant), DataType::kFloat32);
    if (Holds(context, packed,
              {floats.data<float>(), packed.layout.depth, packed.layout.columns(), 1, packed.layout.depth})) {
      patch.Replace(
          patch.Op(kGatherRecord, Share(new PackedGather(table.constant.type(), table.name, packed)), {patch.In(1)}));
      patch.Apply(graph);
      return;
    }
    if (++tries == kMostTries) return;
  }
}

}  // namespace

void ShareTables(Graph& graph, const Context& context) {
  std::vector<Owned<MatrixLayout>> candidates;
  std::vector<Node*> gathers;
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) ShareTables(*body.graph, context);
    if (const Owned<MatrixLayout>* weights = PackedWeightsOf(node)) candidates.push_back(*weights);
    if (node.op == "Gather") gathers.push_back(&node);
  }
  std::ranges::reverse(candidates);  // An output layer comes last.
  for (Node* gather : gathers) ShareTable(graph, context, *gather, candidates);
}

}  // namespace ortolan
