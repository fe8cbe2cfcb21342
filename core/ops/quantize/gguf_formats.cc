#include "ops/quantize/gguf_formats.h"

#include <bit>
#include <cstring>
#include <string>

#include "base/error.h"
#include "tensor/narrow_float.h"

namespace ortolan {
namespace {

// The fields of a block, by their offsets in bytes.
struct Block {
  const uint8_t* bytes;

  template <class T>
  T Read(unsigned at) const {
    T value;
    std::memcpy(&value, bytes + at, sizeof value);
    return value;
  }
  float Half(unsigned at) const { return FromFloat16(Read<uint16_t>(at)); }
  float Signed(unsigned at) const { return Read<int8_t>(at); }

  // Unpacks code i. Each `group` bytes hold `group` codes in their lowest bits, then the next `group` in the bits
  // above.
  int Code(unsigned at, unsigned bits, unsigned group, unsigned i) const {
    const unsigned plane = i / group, planes = 8 / bits;
    return bytes[at + plane / planes * group + i % group] >> (plane % planes * bits) & ((1 << bits) - 1);
  }
  int Nibble(unsigned at, unsigned i) const { return Code(at, 4, 16, i); }
  int FiveBits(unsigned at, unsigned i) const { return Code(at, 1, 1, i) << 4 | Nibble(at + 4, i); }
};

// `value` gives element i of a block.
template <unsigned kElements, class Value>
constexpr GgufFormat Layout(std::string_view name, int64_t bytes, Value /*value*/) {
  return {name, kElements, bytes, [](const uint8_t* block, float* __restrict values) {
            for (unsigned i = 0; i < kElements; ++i) values[i] = Value()(Block{block}, i);
          }};
}

// Q4_K and Q5_K give each 32 elements a scale and a minimum of 6 bits.
float ScaleByGroup(Block b, unsigned i, int code) {
  const unsigned group = i / 32;
  const auto six_bits = [&](unsigned at, unsigned nibble) {
    return group < 4 ? b.bytes[at + group] & 63
                     : b.Code(12, 4, 4, group - 4 + 4 * nibble) | b.bytes[at + group - 4] >> 6 << 4;
  };
  return b.Half(0) * six_bits(4, 0) * code - b.Half(2) * six_bits(8, 1);
}

// A byte is a fraction of 256, whose digits in base 3 are the codes.
int Trit(Block b, unsigned i) {
  constexpr uint8_t kPowers[] = {1, 3, 9, 27, 81};
  const unsigned at = i < 160 ? 0 : i < 240 ? 32 : 48, group = i < 160 ? 32 : i < 240 ? 16 : 4, own = i - 5 * at;
  return static_cast<uint8_t>(b.bytes[at + own % group] * kPowers[own / group]) * 3 >> 8;
}

constexpr float kNonlinear[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
// The values of a 4-bit float, doubled.
constexpr float kTwiceFloat4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// 2^(exponent - 128)
float HalfOfPower(uint32_t exponent) {
  return std::bit_cast<float>(exponent < 2 ? 0x200000 << exponent : (exponent - 1) << 23);
}

// Of an E4M3 float whose sign is ignored. The code of NaN is 0 here.
float HalfOfFloat8(uint8_t bits) {
  const int exponent = bits >> 3 & 15, fraction = bits & 7;
  return bits == 127 ? 0 : static_cast<float>(exponent == 0 ? 2 * fraction : (8 + fraction) << exponent) * 0x1p-11F;
}

constexpr GgufFormat kFormats[] = {
    Layout<128>("gguf:q1_0", 18, [](Block b, unsigned i) { return b.Code(2, 1, 1, i) != 0 ? b.Half(0) : -b.Half(0); }),
    Layout<64>("gguf:q2_0", 18, [](Block b, unsigned i) { return b.Half(0) * (b.Code(2, 2, 1, i) - 1); }),
    Layout<32>("gguf:q4_0", 18, [](Block b, unsigned i) { return b.Half(0) * (b.Nibble(2, i) - 8); }),
    Layout<32>("gguf:q4_1", 20, [](Block b, unsigned i) { return b.Half(0) * b.Nibble(4, i) + b.Half(2); }),
    Layout<32>("gguf:q5_0", 22, [](Block b, unsigned i) { return b.Half(0) * (b.FiveBits(2, i) - 16); }),
    Layout<32>("gguf:q5_1", 24, [](Block b, unsigned i) { return b.Half(0) * b.FiveBits(4, i) + b.Half(2); }),
    Layout<32>("gguf:q8_0", 34, [](Block b, unsigned i) { return b.Half(0) * b.Signed(2 + i); }),
    Layout<32>("gguf:q8_1", 36, [](Block b, unsigned i) { return b.Half(0) * b.Signed(4 + i); }),
    Layout<256>("gguf:q2_k", 84,
                [](Block b, unsigned i) {
                  const int scales = b.bytes[i / 16];
                  return b.Half(80) * (scales & 15) * b.Code(16, 2, 32, i) - b.Half(82) * (scales >> 4);
                }),
    Layout<256>("gguf:q3_k", 110,
                [](Block b, unsigned i) {
                  const int scale = (b.Code(104, 2, 4, i / 16) << 4 | b.Code(96, 4, 8, i / 16)) - 32;
                  return b.Half(108) * scale * ((b.Code(0, 1, 32, i) << 2 | b.Code(32, 2, 32, i)) - 4);
                }),
    Layout<256>("gguf:q4_k", 144, [](Block b, unsigned i) { return ScaleByGroup(b, i, b.Code(16, 4, 32, i)); }),
    Layout<256>(
        "gguf:q5_k", 176,
        [](Block b, unsigned i) { return ScaleByGroup(b, i, b.Code(16, 1, 32, i) << 4 | b.Code(48, 4, 32, i)); }),
    Layout<256>("gguf:q6_k", 210,
                [](Block b, unsigned i) {
                  return b.Half(208) * b.Signed(192 + i / 16) *
                         ((b.Code(128, 2, 32, i) << 4 | b.Code(0, 4, 64, i)) - 32);
                }),
    Layout<256>("gguf:q8_k", 292, [](Block b, unsigned i) { return b.Read<float>(0) * b.Signed(4 + i); }),
    Layout<32>("gguf:iq4_nl", 18, [](Block b, unsigned i) { return b.Half(0) * kNonlinear[b.Nibble(2, i)]; }),
    Layout<256>("gguf:iq4_xs", 136,
                [](Block b, unsigned i) {
                  return b.Half(0) * ((b.Code(2, 2, 1, i / 32) << 4 | b.Code(4, 4, 1, i / 32)) - 32) *
                         kNonlinear[b.Nibble(8, i)];
                }),
    Layout<256>("gguf:tq1_0", 54, [](Block b, unsigned i) { return b.Half(52) * (Trit(b, i) - 1); }),
    Layout<256>("gguf:tq2_0", 66, [](Block b, unsigned i) { return b.Half(64) * (b.Code(0, 2, 32, i) - 1); }),
    Layout<32>("gguf:mxfp4", 17,
               [](Block b, unsigned i) { return HalfOfPower(b.bytes[0]) * kTwiceFloat4[b.Nibble(1, i)]; }),
    Layout<64>("gguf:nvfp4", 36,
               [](Block b, unsigned i) { return HalfOfFloat8(b.bytes[i / 16]) * kTwiceFloat4[b.Code(4, 4, 8, i)]; }),
    {"gguf:iq1_s", 256, 50},
    {"gguf:iq1_m", 256, 56},
    {"gguf:iq2_xxs", 256, 66},
    {"gguf:iq2_xs", 256, 74},
    {"gguf:iq2_s", 256, 82},
    {"gguf:iq3_xxs", 256, 98},
    {"gguf:iq3_s", 256, 110},
};

constexpr GgufFormat kFloat32Format = Layout<1>("gguf:f32", 4, [](Block b, unsigned) { return b.Read<float>(0); });
constexpr GgufFormat kFloat16Format = Layout<1>("gguf:f16", 2, [](Block b, unsigned) { return b.Half(0); });
constexpr GgufFormat kBfloat16Format = Layout<1>(
    "gguf:bf16", 2, [](Block b, unsigned) { return std::bit_cast<float>(uint32_t{b.Read<uint16_t>(0)} << 16); });

constexpr std::pair<int64_t, std::string_view> kFormatNumbers[] = {
    {2, "q4_0"},     {3, "q4_1"},   {6, "q5_0"},    {7, "q5_1"},   {8, "q8_0"},   {9, "q8_1"},     {10, "q2_k"},
    {11, "q3_k"},    {12, "q4_k"},  {13, "q5_k"},   {14, "q6_k"},  {15, "q8_k"},  {16, "iq2_xxs"}, {17, "iq2_xs"},
    {18, "iq3_xxs"}, {19, "iq1_s"}, {20, "iq4_nl"}, {21, "iq3_s"}, {22, "iq2_s"}, {23, "iq4_xs"},  {29, "iq1_m"},
    {34, "tq1_0"},   {35, "tq2_0"}, {39, "mxfp4"},  {40, "nvfp4"}, {41, "q1_0"},  {42, "q2_0"}};

}  // namespace

const GgufFormat& FindGgufFormat(int64_t number) {
  if (number == 0) return kFloat32Format;
  if (number == 1) return kFloat16Format;
  if (number == 30) return kBfloat16Format;
  for (const auto& [known, name] : kFormatNumbers) {
    if (known == number) return FindGgufFormat(Format("gguf:{}", name));
  }
  Refuse("{} is not the number of a known GGUF format", number);
}

const GgufFormat& FindGgufFormat(std::string_view name) {
  std::string known;
  for (const GgufFormat& format : kFormats) {
    if (format.name == name) return format;
    known.append(known.empty() ? "" : ", ").append(format.name);
  }
  Refuse("cannot decode the format {}: Ortolan reads {}", Quoted{name}, known);
}

}  // namespace ortolan
