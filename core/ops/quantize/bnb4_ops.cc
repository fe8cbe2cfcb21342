#include <bit>

#include "kernels/gemm/decoded_product.h"
#include "kernels/gemm/low_bit_kernels.h"
#include "ops/common/family.h"
#include "ops/linear/matmul.h"
#include "ops/quantize/bnb4_format.h"

namespace ortolan {
namespace {

// This form decodes the model's own codes as it multiplies. The CPU provider repacks constant ones for its low-bit
// kernels, if every column's blocks start at the same depths.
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
    const TableCodeList list = {call.In(kCodes).data<uint8_t>(), format.code_bytes(), format.levels->data(),
                                call.In(kScales).data<float>(), std::countr_zero<uint64_t>(format.block)};
    const auto decode = [&, decode_run = Kernels<LowBitKernels>().decode_run](int64_t line, IndexRange part,
                                                                              float* to) {
      decode_run(list, line * format.depth + part.begin, part.size(), to);
    };
    const Tensor x = AsRows(context, call.In(kX));
    const CodedMatrix weights = {x.dim(1), format.transposed ? format.depth : format.columns, !format.transposed,
                                 decode};
    Gemm(context, FirstMatrix(x), weights, call.Out(0).data<float>());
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
