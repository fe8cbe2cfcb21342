#include "ops/quantize/bnb4_format.h"

#include <bit>

#include "base/error.h"

namespace ortolan {
namespace {

// A sign, two bits of exponent and one of mantissa, scaled so that the largest is 1.
constexpr std::array<float, 16> kFp4Levels = {0, 0.0625F / 12,  8.0F / 12,  1,  4.0F / 12,  0.5F,  2.0F / 12,  0.25F,
                                              0, -0.0625F / 12, -8.0F / 12, -1, -4.0F / 12, -0.5F, -2.0F / 12, -0.25F};

// Quantiles of the normal distribution, from the QLoRA paper (Dettmers et al., 2023).
constexpr std::array<float, 16> kNf4Levels = {
    -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,   1};

}  // namespace

Bnb4Format::Bnb4Format(const Attributes& attributes)
    : depth(attributes.Int("K")),
      columns(attributes.Int("N")),
      block(attributes.Int("block_size")),
      transposed(!attributes.Flag("transB", true)) {
  constexpr int64_t kLargest = int64_t{1} << 27;
  Require(depth > 0 && depth <= kLargest && columns > 0 && columns <= kLargest,
          "K and N must be from 1 to {}, got {} and {}", kLargest, depth, columns);
  Require(block >= 16 && std::has_single_bit<uint64_t>(block),
          "block_size must be a power of two of at least 16, got {}", block);
  const int64_t kind = attributes.Int("quant_type");
  Require(kind == 0 || kind == 1, "quant_type must be 0 for FP4 or 1 for NF4, got {}", kind);
  levels = kind == 0 ? &kFp4Levels : &kNf4Levels;
}

}  // namespace ortolan
