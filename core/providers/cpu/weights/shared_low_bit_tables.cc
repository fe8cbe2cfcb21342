#include "providers/cpu/weights/shared_low_bit_tables.h"

#include <algorithm>
#include <unordered_map>

#include "graph/call.h"
#include "kernels/elementwise/convert.h"
#include "ops/common/tensors.h"
#include "ops/quantize/block_format.h"
#include "ops/shape/rules.h"
#include "providers/cpu/ops/packed_low_bits.h"

namespace ortolan {
namespace {

constexpr Operator kLowBitGatherRecord = {"cpu:LowBitGather", {.inputs = 1}};

enum GatherInput : uint8_t { kTable, kIndices, kScales, kZeros };

class LowBitGather final : public Operation {
 public:
  LowBitGather(DataType type, Owned<LowBitLayout> table) : type_(type), table_(std::move(table)) {}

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
    const int64_t size = table_.layout.depth, entries = table_.layout.columns();
    const Scratch<float> entry(context, size, context.threads());
    context.ParallelFor(indices.size(), 20 * static_cast<double>(size), [&](Chunk chunk) {
      float* floats = entry.data(chunk.thread);
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        if (const int64_t index = indices.data<int64_t>()[i]; index >= -entries && index < entries) {
          ReadColumn(table_, index < 0 ? index + entries : index, floats);
        } else {
          std::fill_n(floats, size, 0.0F);
        }
        ConvertRun(DataType::kFloat32, floats, type_, y.raw() + i * size * SizeOf(type_), size);
      }
    });
  }

 private:
  DataType type_;
  Owned<LowBitLayout> table_;
};

// Whether both are left out, or are constants with the same elements in any shape. Scales may have been widened.
bool AreEquivalent(const Context& context, const Edge* a, const Edge* b) {
  if (a == nullptr || b == nullptr) return a == b;
  const Tensor &first = a->constant, &second = b->constant;
  if (!first || !second || first.size() != second.size()) return false;
  const bool widened = IsHalfFloat(first.type()) && second.type() == DataType::kFloat32;
  return Identical(widened ? Converted(context, first, second.type()) : first, second.ViewAs(first.shape()));
}

bool HaveOneTable(const Context& context, const Node& gather, const Node& product) {
  const BlockFormat format(product.attributes);
  const Attributes& own = gather.attributes;
  const Tensor& table = gather.In(kTable)->constant;
  return table.shape() == Shape{format.columns, format.column_bytes()} && format.depth % format.block == 0 &&
         NormalizeAxis(own.Int("gather_axis", 0), 2) == 0 && NormalizeAxis(own.Int("quantize_axis", 1), 2) == 1 &&
         own.Int("bits", 4) == format.bits && own.Int("block_size", 128) == format.block &&
         AreEquivalent(context, gather.In(kScales), product.In(BlockFormat::kScales)) &&
         AreEquivalent(context, gather.In(kZeros), product.In(BlockFormat::kZeros)) &&
         AreEquivalent(context, gather.In(kTable), product.In(BlockFormat::kCodes));
}

void ShareLowBitTable(Graph& graph, const Context& context, Node& gather, Node& product) {
  Patch packing(product), reading(gather);
  if (!PackMatMulNBits(packing, context)) return;
  const std::optional<Graph::Place> packed = packing.Apply(graph);
  if (!packed) return;
  const auto* operation = new LowBitGather(reading.In(kScales).type(), LowBitWeightsOf(**packed));
  reading.Replace(reading.Op(kLowBitGatherRecord, Share(operation), {reading.In(kIndices)}));
  reading.Apply(graph);
}

}  // namespace

void ShareLowBitTables(Graph& graph, const Provider& provider, const Context& context) {
  // By the number of entries. An output layer comes last.
  std::unordered_map<int64_t, Node*> products;
  std::vector<Node*> gathers;
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) ShareLowBitTables(*body.graph, provider, context);
    if (node.provider != &provider || !node.Wants(0)) continue;
    if (node.op == "com.microsoft:MatMulNBits") products[node.attributes.Int("N")] = &node;
    if (node.op == "com.microsoft:GatherBlockQuantized") gathers.push_back(&node);
  }
  for (Node* gather : gathers) {
    const Tensor& table = gather->In(kTable)->constant;
    const auto found = table && table.rank() == 2 ? products.find(table.dim(0)) : products.end();
    if (found == products.end()) continue;
    if (!HaveOneTable(context, *gather, *found->second)) continue;
    ShareLowBitTable(graph, context, *gather, *products.extract(found).mapped());
  }
}

}  // namespace ortolan
