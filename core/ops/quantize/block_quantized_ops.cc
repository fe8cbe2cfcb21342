// The operators of com.microsoft whose weights are quantised by block. Written as others, they would fold to floats.

#include <algorithm>
#include <bit>

#include "kernels/gemm/decoded_product.h"
#include "ops/common/family.h"
#include "ops/linear/matmul.h"
#include "ops/math/combine.h"
#include "ops/quantize/block_format.h"

namespace ortolan {
namespace {

// Files give these inputs either flat or with several axes.
void RequireElements(Shapes& io, size_t input, std::string_view role, int64_t count) {
  if (!io.Has(input)) return;
  Require(MayEqual(Product(io.Shape(input)), count), "needs {} elements of {}, got {}", count, role, io.In(input));
}

// This form decodes the model's own codes as it multiplies. Providers repack constant ones for their low-bit kernels.
struct MatMulNBits {
  using enum BlockFormat::Input;

  BlockFormat format;

  explicit MatMulNBits(const Attributes& attributes) : format(attributes) {}

  void Infer(Shapes& io) const {
    const DataType type = io.Out(0).type = io.Type(kX);
    Require(IsFloat(type) && type != DataType::kFloat64, "needs float32, float16 or bfloat16, got {}", io.In(kX));
    io.Out(0).shape = MatMulShape(io.Shape(kX), {format.depth, format.columns});
    Require(io.Type(kCodes) == DataType::kUint8, "the weights must be uint8, got {}", io.In(kCodes));
    for (const size_t input : {kScales, kBias}) {
      Require(!io.Has(input) || io.Type(input) == type, "input {} must be {}, as the first is", input, type);
    }
    Require(!io.Has(kZeros) || IsFloat(io.Type(kZeros)) || io.Type(kZeros) == DataType::kUint8,
            "the zero points must be uint8 or floats");
    RequireElements(io, kBias, "bias", format.columns);
    // Empty weights stand for a product that is left out, and is all zeros.
    if (io.Known(Product(io.Shape(kCodes))) == 0) return;
    RequireElements(io, kCodes, "packed weights", format.columns * format.column_bytes());
    RequireElements(io, kScales, "scales", format.columns * format.blocks());
    if (io.Has(kZeros)) {
      const int64_t each = IsFloat(io.Type(kZeros)) ? format.blocks() : format.zero_bytes();
      RequireElements(io, kZeros, "zero points", format.columns * each);
    }
    if (!io.Has(kGroups)) return;
    Require(io.Type(kGroups) == DataType::kInt32 && MayBeAtLeast(Product(io.Shape(kGroups)), format.depth),
            "g_idx must hold an int32 for each of {} rows, got {}", format.depth, io.In(kGroups));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const int64_t rows = ElementCount(call.OutShape(0)) / format.columns;
    Tensor y = call.Out(0).ViewAs({rows, format.columns});
    if (call.In(kCodes).size() == 0) {
      Zero(context, y);
    } else {
      Multiply(call, {call.In(kX).data<float>(), rows, format.depth, format.depth}, y.data<float>());
    }
    if (call.Has(kBias)) CombineInto(context, ScalarOp::kAdd, y, call.In(kBias).ViewAs({format.columns}), y);
  }

  void Multiply(Call& call, const MatrixView& x, float* y) const {
    const int64_t depth = format.depth, blocks = format.blocks(), column_bytes = format.column_bytes();
    const int shift = std::countr_zero<uint64_t>(format.block);
    const int32_t* groups = call.Has(kGroups) ? call.In(kGroups).data<int32_t>() : nullptr;
    for (int64_t k = 0; groups != nullptr && k < depth; ++k) {
      Require(groups[k] >= 0 && groups[k] < blocks, "g_idx names block {}, but there are {}", groups[k], blocks);
    }
    const Tensor all_zeros = format.Zeros(call.context(), call.Has(kZeros) ? call.In(kZeros) : Tensor());
    const auto* codes = call.In(kCodes).data<uint8_t>();
    const float *scales = call.In(kScales).data<float>(), *zeros = all_zeros.data<float>();
    const auto decode = [&](int64_t column, IndexRange part, float* to) {
      for (int64_t k = part.begin; k < part.end; ++k) {
        const int64_t block = column * blocks + (groups != nullptr ? groups[k] : k >> shift);
        *to++ =
            (static_cast<float>(CodeAt(codes + column * column_bytes, k, format.bits)) - zeros[block]) * scales[block];
      }
    };
    Gemm(call.context(), x, CodedMatrix{depth, format.columns, true, decode}, y);
  }
};

struct GatherBlockQuantized {
  enum Input : uint8_t { kData, kIndices, kScales, kZeros };

  int64_t gather_axis, quantize_axis, bits, block;

  explicit GatherBlockQuantized(const Attributes& attributes)
      : gather_axis(attributes.Int("gather_axis", 0)),
        quantize_axis(attributes.Int("quantize_axis", 1)),
        bits(attributes.Int("bits", 4)),
        block(attributes.Int("block_size", 128)) {
    Require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, got {}", bits);
    Require(block == 0 || (block >= 16 && std::has_single_bit<uint64_t>(block)),
            "block_size must be 0, or a power of two of at least 16, got {}", block);
    if (block == 0) block = int64_t{1} << 62;
  }

  // Only uint8 holds several codes, along the last axis.
  int64_t CodesPerElement(DataType type) const { return type == DataType::kUint8 ? 8 / bits : 1; }

  void Infer(Shapes& io) const {
    Require(IsFloat(io.Out(0).type = io.Type(kScales)), "the scales must be floats, got {}", io.In(kScales));
    const DataType type = io.Type(kData);
    Require(IsNumber(type) && SizeOf(type) == 1, "the table must hold numbers of at most 8 bits, got {}", io.In(kData));
    Require(io.Type(kIndices) == DataType::kInt32 || io.Type(kIndices) == DataType::kInt64,
            "the indices must be int32 or int64, got {}", io.In(kIndices));
    const int64_t rank = io.Rank(kData), along = NormalizeAxis(gather_axis, rank);
    Dims table = io.Shape(kData);
    table.back() = table.back() * CodesPerElement(type);
    Dims shape(table.begin(), table.begin() + along);
    shape.append(io.Shape(kIndices).begin(), io.Shape(kIndices).end());
    shape.append(table.begin() + along + 1, table.end());
    io.Out(0).shape = std::move(shape);

    Dim& blocked = table[NormalizeAxis(quantize_axis, rank)];
    blocked = CeilDivide(blocked, block);
    Dims scales = io.Shape(kScales, rank);
    Require(IsFloat(type) ? MayBroadcastTo(scales, table) : MayEqual(scales, table),
            "the scales of {} must have the shape {}, got {}", io.In(kData), table, scales);
    if (!io.Has(kZeros)) return;
    scales.back() = CeilDivide(scales.back(), CodesPerElement(type));
    Require(!IsFloat(type) && io.Type(kZeros) == type && MayEqual(io.Shape(kZeros), scales),
            "the zero points of {} must be integers of its type and of shape {}, got {}", io.In(kData), scales,
            io.In(kZeros));
  }

  // Elements from `first` on, in one row of a table or of its zero points.
  void ReadCodes(const Tensor& table, int64_t row, int64_t first, int64_t count, float* to) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(table.raw()) + row * table.dim(-1);
    if (CodesPerElement(table.type()) == 1) return Convert(table.type(), bytes + first, DataType::kFloat32, to, count);
    for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(CodeAt(bytes, first + i, bits));
  }

  // The same elements, dequantised. `spare` has room for as many again, twice.
  void ReadValues(const Call& call, int64_t row, int64_t first, int64_t count, float* to, float* spare) const {
    const Tensor &data = call.In(kData), &scales = call.In(kScales);
    const int64_t last = data.rank() - 1, blocked = NormalizeAxis(quantize_axis, data.rank());
    int64_t scale_row = 0;
    for (int64_t axis = last, rest = row; axis-- > 0; rest /= data.dim(axis)) {
      const int64_t index = rest % data.dim(axis) / (axis == blocked ? block : 1);
      scale_row += index % scales.dim(axis) * scales.SizeOfAxes(axis + 1, last);
    }
    const int shift = scales.dim(last) == 1 ? 62 : blocked == last ? std::countr_zero<uint64_t>(block) : 0;
    const int64_t first_scale = first >> shift, scale_count = ((first + count - 1) >> shift) - first_scale + 1;
    float *factors = spare, *zeros = spare + count;
    Convert(scales.type(), scales.raw() + (scale_row * scales.dim(last) + first_scale) * SizeOf(scales.type()),
            DataType::kFloat32, factors, scale_count);
    if (call.Has(kZeros)) {
      ReadCodes(call.In(kZeros), scale_row, first_scale, scale_count, zeros);
    } else {
      std::fill_n(zeros, scale_count, data.type() == DataType::kUint8 ? static_cast<float>(1 << (bits - 1)) : 0);
    }
    ReadCodes(data, row, first, count, to);
    for (int64_t i = 0; i < count; ++i) to[i] = (to[i] - zeros[i >> shift]) * factors[i >> shift];
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor &data = call.In(kData), indices = Converted(context, call.In(kIndices), DataType::kInt64);
    const int64_t last = data.rank() - 1, along = NormalizeAxis(gather_axis, data.rank());
    const int64_t width = data.dim(last) * CodesPerElement(data.type()), line = along == last ? 1 : width;
    const int64_t size = along == last ? width : data.dim(along);
    const int64_t lines_per_index = along == last ? 1 : data.SizeOfAxes(along + 1, last);
    Tensor y = call.Out(0);
    const Scratch<float> scratch(context, 3 * line, context.threads());
    context.ParallelFor(y.size() / line, 100 + 4.0 * static_cast<double>(line), [&](Chunk chunk) {
      float* values = scratch.data(chunk.thread);
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t slice = item / lines_per_index, index = indices.data<int64_t>()[slice % indices.size()];
        if (index < -size || index >= size) {
          std::fill_n(values, line, 0.0F);  // As this operator is defined, and unlike Gather.
        } else {
          const int64_t source = slice / indices.size() * size + (index < 0 ? index + size : index);
          const int64_t first = (source * lines_per_index + item % lines_per_index) * line;
          ReadValues(call, first / width, first % width, line, values, values + line);
        }
        Convert(DataType::kFloat32, values, y.type(), y.raw() + item * line * SizeOf(y.type()), line);
      }
    });
  }
};

}  // namespace

Operators BlockQuantizedOps() {
  static constexpr Operator kOperators[] = {
      Define<MatMulNBits>("com.microsoft:MatMulNBits", {.inputs = {3, 6}, .widen = Widen::kFloats}),
      Define<GatherBlockQuantized>("com.microsoft:GatherBlockQuantized", {.inputs = {3, 4}, .narrow = 0b100}),
  };
  return kOperators;
}

}  // namespace ortolan
