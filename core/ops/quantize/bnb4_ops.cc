#include <bit>

#include "ops/common/family.h"
#include "ops/linear/matmul.h"
#include "ops/quantize/bnb4_format.h"

namespace ortolan {
namespace {

// This is the portable form, which dequantises the whole matrix. The CPU provider keeps constant weights packed.
struct MatMulBnb4 {
  using enum Bnb4Format::Input;

  Bnb4Format format;

  explicit MatMulBnb4(const Attributes& attributes) : format(attributes) {}

  void Infer(Shapes& io) const {
    const DataType type = io.Out(0).type = io.Type(kX);
    Require(IsFloat(type) && type != DataType::kFloat64, "needs float32, float16 or bfloat16, got {}", io.In(kX));
    io.Out(0).shape = MatMulShape(
        io.Shape(kX), format.transposed ? Dims{format.columns, format.depth} : Dims{format.depth, format.columns});
    Require(io.Type(kCodes) == DataType::kUint8 && MayBeAtLeast(Product(io.Shape(kCodes)), format.code_bytes()),
            "needs {} bytes of packed weights, got {}", format.code_bytes(), io.In(kCodes));
    Require(io.Type(kScales) == type && MayBeAtLeast(Product(io.Shape(kScales)), format.blocks()),
            "absmax must hold {} scales of {}, got {}", format.blocks(), type, io.In(kScales));
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Tensor weights = call.Temporary(DataType::kFloat32, {format.columns, format.depth});
    const int shift = std::countr_zero<uint64_t>(format.block);
    context.ParallelFor(weights.size(), 3, [&](Chunk chunk) {
      const auto* codes = call.In(kCodes).data<uint8_t>();
      const auto* scales = call.In(kScales).data<float>();
      auto* to = weights.data<float>();
      for (int64_t i = chunk.begin; i < chunk.end; ++i) {
        to[i] = (*format.levels)[Bnb4Format::CodeAt(codes, i)] * scales[i >> shift];
      }
    });
    MultiplyMatrices(context, AsRows(context, call.In(kX)), format.transposed ? weights : weights.Permuted(Shape{1, 0}),
                     AsRows(context, call.Out(0)));
  }
};

}  // namespace

Operators Bnb4Ops() {
  static constexpr Operator kOperators[] = {
      Define<MatMulBnb4>("com.microsoft:MatMulBnb4", {.inputs = 3, .widen = Widen::kFloats}),
  };
  return kOperators;
}

}  // namespace ortolan
