#include "providers/cpu/weights/tied_weights.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <functional>
#include <unordered_map>

#include "graph/built.h"
#include "graph/weight_loader.h"
#include "kernels/gemm/low_bit_matrix.h"
#include "ops/common/conversions.h"
#include "ops/common/weight_pieces.h"
#include "ops/quantize/block_format.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/packed_gather.h"
#include "providers/cpu/ops/packed_linear.h"
#include "providers/cpu/ops/packed_low_bits.h"
#include "providers/cpu/ops/packed_product.h"

namespace ortolan {
namespace {

constexpr std::string_view kLowBitProduct = "com.microsoft:MatMulNBits";
constexpr std::string_view kLowBitGather = "com.microsoft:GatherBlockQuantized";
constexpr bool kHasLowBits = IsBuilt(kLowBitProduct) && IsBuilt(kLowBitGather);
constexpr Operator kGatherRecord = {"cpu:Gather", {.inputs = 2, .packed = 1}};
constexpr Operator kLowBitGatherRecord = {"cpu:LowBitGather", {.inputs = 2, .packed = 1}};

// Packed entries are slower to read than rows, which is worthwhile only to save the memory of a large table.
constexpr int64_t kFewestTiedElements = 1 << 18;
// Few products are as wide as a table is long, but nothing stops a model from having thousands.
constexpr size_t kMostComparedProducts = 8;

// A smaller matrix adds too little to the peak of memory to be packed out of turn.
constexpr size_t kFewestEarlyBytes = size_t{4} << 20;

enum GatherInput : uint8_t { kTable, kIndices, kTableScales, kTableZeros };

// The nodes that use one matrix.
struct MatrixUsers {
  std::vector<Node*> products;
  std::vector<Node**> gathers;  // Those that may be tied to it. One becomes null once it reads any packed matrix.
  size_t bytes = 0;
};

// A cache can hold the answer, which saves reading both.
bool Compare(const Tensor& a, const Tensor& b, std::string_view how, FunctionRef<bool()> compare) {
  return *Derived({std::string(how), nullptr, {a, b}}, [&] { return Tensor::Scalar(compare()); }).data<bool>();
}

// A block at a time, which stays in the cache, and ends the search early for a table that is not tied. The blocks
// follow the order of the file, which may hold the table as the matrix that a Transpose turns.
bool HoldsColumnsOf(const Context& context, const Tensor& table, const PackedMatrix& matrix) {
  const bool by_rows = SlicedAxis(table) == 1;
  const Tensor lines = by_rows ? table.Permuted(Shape{1, 0}) : table;
  const int64_t length = lines.dim(1), step = CeilDivide(kFewestTiedElements, length);
  const Scratch<float> line(Context(), length, context.threads());
  std::atomic<bool> same = true;
  for (int64_t first = 0; first < lines.dim(0) && same; first += step) {
    const Tensor block = Dense(Context(), ReadSlices(lines, 0, first, std::min(step, lines.dim(0) - first)));
    const Tensor flushed =
        WithoutSubnormals(context, block.aligned() ? block : block.Clone(), table.aligned() ? table : Tensor());
    const Tensor floats = Converted(Context(), flushed, DataType::kFloat32);
    context.ParallelFor(floats.dim(0), 2 * static_cast<double>(length), [&](Chunk chunk) {
      float* own = line.data(chunk.thread);
      for (int64_t index = chunk.begin; index < chunk.end; ++index) {
        by_rows ? ReadRow(matrix, first + index, own) : ReadColumn(matrix, first + index, own);
        if (std::memcmp(own, floats.data<float>() + index * length, length * kFloatBytes) != 0) same = false;
      }
    });
  }
  return same;
}

// Whether both are left out, or are constants with the same elements in any shape. `b` may have been widened.
bool AreEquivalent(const Context& context, const Edge* a, const Edge* b) {
  if (a == nullptr || b == nullptr) return a == b;
  if (!a->constant || !b->constant || a->constant.size() != b->constant.size()) return false;
  const Tensor first = a->constant.rank() > 0 ? a->constant : a->constant.ViewAs({1}),
               second = b->constant.ViewAs(first.shape());
  const bool widened = IsHalfFloat(first.type()) && second.type() == DataType::kFloat32;
  return Compare(first, second, "is equivalent", [&] {
    return std::ranges::all_of(PiecesOf(context, first, Shape(first.rank(), 1)), [&](const WeightPiece& piece) {
      const Tensor own = Dense(piece.context, piece.Read());
      const Tensor other = Dense(piece.context, piece.ReadFrom(second));
      return Identical(widened ? Converted(piece.context, own, other.type()) : own, other);
    });
  });
}

// Whether the entries that `gather` looks up may be the columns of the product's weights. Low-bit codes are compared
// here. Floats are left to HoldsColumnsOf, since a transposed copy could not be compared a piece at a time.
bool MayBeTied(const Context& context, const Node& gather, const Node& product) {
  const Attributes& own = gather.attributes;
  const Tensor& table = gather.In(kTable)->constant;
  if (product.op != kLowBitProduct) {
    const Tensor& matrix = StoredWeights(product.In(1))->constant;
    const int64_t axis = own.Int("axis", 0);
    return gather.op == "Gather" && (axis == 0 || axis == -2) && table.size() >= kFewestTiedElements &&
           table.type() == matrix.type() && table.dim(1) == matrix.dim(0);
  }
  if constexpr (kHasLowBits) {
    const BlockFormat format(product.attributes);
    return gather.op != "Gather" && table.dim(1) == format.column_bytes() && format.depth % format.block == 0 &&
           NormalizeAxis(own.Int("gather_axis", 0), 2) == 0 && NormalizeAxis(own.Int("quantize_axis", 1), 2) == 1 &&
           own.Int("bits", 4) == format.bits && own.Int("block_size", 128) == format.block &&
           AreEquivalent(context, gather.In(kTableScales), product.In(BlockFormat::kScales)) &&
           AreEquivalent(context, gather.In(kTableZeros), product.In(BlockFormat::kZeros)) &&
           AreEquivalent(context, gather.In(kTable), product.In(BlockFormat::kCodes));
  }
  return false;
}

bool ReadPackedTable(Patch& patch, Wire packed) {
  if (kHasLowBits && patch.root().op != "Gather") {
    using Gather = PackedGather<LowBitLayout>;
    return Gather::Replace(patch, kLowBitGatherRecord, patch.In(kTableScales).type(), packed, Gather::kGiveZeros);
  }
  using Gather = PackedGather<MatrixLayout>;
  return IsBuilt("Gather") && Gather::Replace(patch, kGatherRecord, patch.In(kTable).type(), packed, Gather::kRefuse);
}

void PackOnce(Graph& graph, const Context& context, const MatrixUsers& users) {
  const bool low_bits = kHasLowBits && users.products.front()->op == kLowBitProduct;
  const Tensor matrix = low_bits ? Tensor() : StoredWeights(users.products.front()->In(1))->constant;
  Edge* packed = nullptr;
  for (Node* product : users.products) {
    Patch patch(*product);
    const bool filled = low_bits ? PackMatMulNBits(patch, context) : PackLinear(patch, context, patch.Use(packed));
    if (const auto made = filled ? patch.Apply(graph) : std::nullopt) packed = (*made)->In(kPackedWeights);
  }
  for (Node** gather : users.gathers) {
    if (packed == nullptr || *gather == nullptr) continue;
    const Tensor& table = (*gather)->In(kTable)->constant;
    const auto is_tied = [&] { return HoldsColumnsOf(context, table, AsPacked<MatrixLayout>(packed->constant)); };
    if (!low_bits && !Compare(table, matrix, "is transpose", is_tied)) continue;
    Patch patch(**gather);
    if (ReadPackedTable(patch, patch.Use(packed)) && patch.Apply(graph)) *gather = nullptr;
  }
}

bool IsConstantMatrix(const Edge* edge) { return edge != nullptr && edge->constant && edge->constant.rank() == 2; }

}  // namespace

void PackTiedWeights(Graph& graph, const Provider& provider, const Context& context, size_t weight_bytes) {
  // By the weights of Linear. MatMulNBits goes by its result, since two with the same codes may differ in their scales.
  std::unordered_map<const Edge*, MatrixUsers> users;
  std::unordered_map<int64_t, std::vector<MatrixUsers*>> by_columns;
  std::vector<MatrixUsers*> in_order;
  std::vector<Node*> gathers;
  const auto add = [&](const Edge* key, int64_t columns, Node& product) {
    MatrixUsers& matrix = users[key];
    matrix.products.push_back(&product);
    if (matrix.products.size() > 1) return;
    if (const Edge* weights = StoredWeights(product.In(1))) matrix.bytes = weights->constant.bytes();
    by_columns[columns].push_back(&matrix);
    in_order.push_back(&matrix);
  };
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) PackTiedWeights(*body.graph, provider, context, weight_bytes);
    if (node.provider != &provider || !node.Wants(0)) continue;
    if (node.op == kLowBitProduct) {
      add(node.outputs.front(), node.attributes.Int("N"), node);
    } else if (node.op == "ortolan:Linear") {
      const Edge* weights = StoredWeights(node.In(1));
      if (IsConstantMatrix(weights)) add(weights, weights->constant.dim(1), node);
    } else if (node.op == "Gather" || node.op == kLowBitGather) {
      if (IsConstantMatrix(node.In(kTable))) gathers.push_back(&node);
    }
  }
  for (Node*& gather : gathers) {
    // An output layer comes last.
    const std::vector<MatrixUsers*>& matrices = by_columns[gather->In(kTable)->constant.dim(0)];
    const auto end = matrices.rbegin() + std::min<ptrdiff_t>(std::ssize(matrices), kMostComparedProducts);
    for (auto matrix = matrices.rbegin(); matrix != end; ++matrix) {
      if (MayBeTied(context, *gather, *(*matrix)->products.front())) (*matrix)->gathers.push_back(&gather);
    }
  }
  std::ranges::stable_sort(in_order, std::greater(), &MatrixUsers::bytes);
  for (const MatrixUsers* matrix : in_order) {
    const bool large = matrix->bytes >= std::max(kFewestEarlyBytes, weight_bytes / 16);
    if (large || matrix->products.size() + matrix->gathers.size() > 1) PackOnce(graph, context, *matrix);
  }
}

}  // namespace ortolan
