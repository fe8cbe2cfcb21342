#include "providers/cpu/ops/packed_linear.h"

#include "ops/common/conversions.h"
#include "ops/common/tensors.h"
#include "providers/cpu/cpu_provider.h"
#include "providers/cpu/ops/packed_product.h"

namespace ortolan {
namespace {

constexpr Operator kLinearRecord = {"cpu:Linear", kProductTraits};

Tensor PackMatrix(const Context& context, const Tensor& matrix, Precision precision) {
  const int64_t depth = matrix.dim(0), columns = matrix.dim(1);
  const bool float16 = matrix.type() == DataType::kFloat16, narrow = float16 || matrix.type() == DataType::kBfloat16;
  if (narrow && precision == Precision::kFloat32 && matrix.size() >= kFewestNarrowWeights) {
    return PackedTensor(context, reinterpret_cast<const uint16_t*>(matrix.raw()),
                        MatrixLayout(depth, columns, float16 ? Storage::kFloat16 : Storage::kBfloat16));
  }
  const Tensor floats = Converted(context, matrix, DataType::kFloat32);
  const Storage storage = ChooseStorage(context, floats.values<float>(), depth, columns, precision, ActiveIsa());
  return PackedTensor(context, FirstMatrix(floats), MatrixLayout(depth, columns, storage));
}

}  // namespace

bool PackLinear(Patch& patch, const Context& context) { return PackLinear(patch, context, {}); }

bool PackLinear(Patch& patch, const Context& context, Wire packed) {
  const Wire weights = patch.Use(StoredWeights(patch.In(1).edge())), bias = patch.Optional(2);
  if (!IsFloatConstant(weights) || (bias && !IsFloatConstant(bias))) return false;
  const Tensor& matrix = *weights.constant();
  if (matrix.rank() != 2 || (bias && bias.constant()->shape() != Shape{matrix.dim(1)})) return false;
  if (!packed) {
    const Precision precision = CpuProvider::PrecisionOf(patch.root());
    packed = patch.Constant(Derived({"pack", &patch.root(), {matrix}}, [&] {
      return PackMatrix(context, WithoutSubnormals(context, matrix), precision);
    }));
  }
  return PackedProduct<MatrixLayout>::Replace(
      patch, kLinearRecord, patch.In(1).type(), packed,
      bias ? Converted(context, WithoutSubnormals(context, *bias.constant()), DataType::kFloat32) : Tensor());
}

}  // namespace ortolan
