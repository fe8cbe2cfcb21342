#include "kernels/gemm/int8_output.h"

#include "kernels/simd/bytes.h"
#include "kernels/simd/tile.h"

namespace ortolan::ORTOLAN_ISA {
namespace {

// A block of sums. It holds copies, which stores to the results cannot alias.
class Sums {
 public:
  Sums(const BlockProduct& block, const uint32_t* sums, int64_t stride)
      : output_(*static_cast<const Int8Output*>(block.parameters)),
        sums_(sums),
        sum_stride_(stride),
        rows_(block.rows),
        columns_(block.columns),
        c_stride_(block.c_stride),
        first_row_(block.product * output_.matrix_rows + block.row),
        first_column_(block.product * output_.matrix_columns + block.column),
        bias_(block.epilogue.bias) {}

  const Int8Output& output() const { return output_; }

  // Calls body(exact sums, their real values, offset in the results, lanes that exist) for each vector.
  template <class Body>
  [[gnu::always_inline]] void ForEachVector(Body body) const {
    // A full panel goes row by row, since the rows of the results often compete for the same few sets of the cache.
    if (constexpr int kVectors = kRegisters / 8; columns_ == kVectors * kLanes && output_.weight_zeros == nullptr) {
      ColumnTerms terms[kVectors];
      ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) terms[v] = TermsAt(v * kLanes, kLanes);
      for (int64_t row = 0; row < rows_; ++row) {
        ORTOLAN_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Words sums = LoadWords(sums_ + row * sum_stride_ + v * kLanes) + terms[v].offsets;
          body(sums, ToFloats(sums) * terms[v].factors + terms[v].bias, row * c_stride_ + v * kLanes, kLanes);
        }
      }
      return;
    }
    for (int64_t column = 0; column < columns_; column += kLanes) {
      const auto lanes = static_cast<int>(Min<int64_t>(kLanes, columns_ - column));
      const auto [offsets, factors, bias] = TermsAt(column, lanes);
      const auto weight_zeros = (Words)Read(output_.weight_zeros, first_column_ + column, lanes);
      for (int64_t row = 0; row < rows_; ++row) {
        Words sums = LoadWords(sums_ + row * sum_stride_ + column) + offsets;
        if (output_.weight_zeros != nullptr) sums -= weight_zeros * output_.row_sums[first_row_ + row];
        body(sums, ToFloats(sums) * factors + bias, row * c_stride_ + column, lanes);
      }
    }
  }

 private:
  // These depend on the input's parameters, so they are worked out for each block, and no thread waits for another.
  struct ColumnTerms {
    Words offsets;
    Vec factors, bias;
  };

  [[gnu::always_inline]] static Vec Read(const void* array, int64_t at, int lanes) {
    return array != nullptr ? LoadPart(static_cast<const float*>(array) + at, lanes < kLanes, lanes) : Vec{};
  }

  [[gnu::always_inline]] ColumnTerms TermsAt(int64_t column, int lanes) const {
    const auto read = [&](const void* array) { return Read(array, first_column_ + column, lanes); };
    return {
        (Words)read(output_.shifts) - output_.input_zero * (Words)read(output_.totals) + (Words)read(output_.offsets),
        output_.input_scale * read(output_.weight_scales) / output_.divisor,
        Read(bias_, column, lanes) / output_.divisor};
  }

  Int8Output output_;
  const uint32_t* sums_;
  int64_t sum_stride_, rows_, columns_, c_stride_, first_row_, first_column_;
  const float* bias_;
};

Vec Clamped(Vec x, const Requantization& to) { return Min(Max(x, Splat(to.low)), Splat(to.high)); }

// In the lowest byte of each lane.
Words Requantized(Vec x, const Requantization& to) { return (Words)(Clamped(x, to) + kIntegerMaker) + to.zero; }

void ToInt32(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  auto* y = static_cast<float*>(block.c);
  Sums(block, raw, stride).ForEachVector([&](Words sums, Vec /*values*/, int64_t at, int lanes) {
    StorePart(y + at, (Vec)sums, lanes < kLanes, lanes);
  });
}

void ToFloat32(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  const Sums sums(block, raw, stride);
  auto* y = static_cast<float*>(block.c);
  const float* residual = block.epilogue.residual;
  sums.ForEachVector([&](Words /*sums*/, Vec values, int64_t at, int lanes) {
    if (residual != nullptr) values += LoadPart(residual + at, lanes < kLanes, lanes);
    StorePart(y + at, Clamped(values, sums.output().result), lanes < kLanes, lanes);
  });
}

void ToInt8(const BlockProduct& block, const uint32_t* raw, int64_t stride) {
  const Sums sums(block, raw, stride);
  const Int8Output& output = sums.output();
  auto* y = static_cast<uint8_t*>(block.c);
  if (output.residual == nullptr) {
    return sums.ForEachVector([&](Words /*sums*/, Vec values, int64_t at, int lanes) {
      StoreBytes(y + at, Requantized(values, output.result), lanes);
    });
  }
  const uint8_t* residual =
      output.residual + block.row * block.c_stride + block.product * output.matrix_columns + block.column;
  sums.ForEachVector([&](Words /*sums*/, Vec values, int64_t at, int lanes) {
    const Vec own = Clamped(values, output.result) + kIntegerMaker - kIntegerMaker;
    const Vec other = ToFloats((LoadBytes(residual + at, lanes) ^ output.residual_flip) - output.residual_zero);
    StoreBytes(y + at, Requantized(own * output.own_factor + other * output.residual_factor, output.total), lanes);
  });
}

void Quantize(const float* x, float scale, Requantization to, uint8_t* y, int64_t count) {
  const auto quantized = [&](Vec values) {
    values /= scale;
    return Requantized(values > to.low ? values : to.low, to);
  };
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) StoreBytes(y + at, quantized(Load(x + at)));
  if (const auto lanes = static_cast<int>(count - at)) StoreBytes(y + at, quantized(LoadFirst(x + at, lanes)), lanes);
}

}  // namespace
}  // namespace ortolan::ORTOLAN_ISA

namespace ortolan {

template <>
const Int8OutputKernels& CompiledFor<Int8OutputKernels, ORTOLAN_ISA::kIsa>() {
  using namespace ORTOLAN_ISA;
  static constexpr Int8OutputKernels kFamily = {ToInt32, ToFloat32, ToInt8, Quantize};
  return kFamily;
}

}  // namespace ortolan
