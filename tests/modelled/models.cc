#include "modelled/models.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/os/os.h"
#include "kernels/conv/int8_convolution.h"
#include "kernels/gemm/amx_kernels.h"
#include "kernels/gemm/packed_matrix.h"

namespace ortolan {
namespace model {
namespace {

bool Are(const char* state) { return os::Variable("ORTOLAN_MODELS") == state; }

uint32_t DotOfBytes(const uint8_t* a, const uint8_t* b) {
  static const bool kWrong = Are("wrong");
  uint32_t sum = 0;
  for (int i = 0; i < 4; ++i) sum += a[i] * (kWrong && i == 3 ? b[i] : static_cast<int8_t>(b[i]));
  return sum;
}

float Flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }
float Widened(const uint8_t* half) {
  return Flushed(std::bit_cast<float>(uint32_t{half[0]} << 16 | uint32_t{half[1]} << 24));
}

void FaultUnless(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the processor would fault: %s\n", rule);
  std::abort();
}

struct Tile {
  int rows, row_bytes;
  uint8_t bytes[16][64];
};

std::atomic<bool> permitted = false;
std::atomic<int64_t> dot_products = 0, tile_products = 0;
thread_local Tile tiles[8];

Tile& Configured(int tile) {
  FaultUnless(permitted, "the process must have asked for the tiles");
  FaultUnless(tiles[tile].rows > 0, "a tile must be configured on this thread");
  return tiles[tile];
}

// Calls body(sum, word of a, word of b) for each term of each sum.
template <class Sum, class Body>
void ForEachSum(int sums, int a, int b, Body body) {
  Tile &c = Configured(sums), &left = Configured(a), &right = Configured(b);
  FaultUnless(sums != a && sums != b && a != b, "the three tiles must differ");
  FaultUnless(c.rows == left.rows && c.row_bytes == right.row_bytes && left.row_bytes == 4 * right.rows,
              "their sizes must match");
  ++tile_products;
  for (int m = 0; m < c.rows; ++m) {
    for (int n = 0; n < c.row_bytes; n += 4) {
      Sum sum;
      std::memcpy(&sum, &c.bytes[m][n], 4);
      for (int k = 0; k < right.rows; ++k) body(sum, &left.bytes[m][4 * k], &right.bytes[k][n]);
      std::memcpy(&c.bytes[m][n], &sum, 4);
    }
  }
}

}  // namespace

void Vpdpbusd(void* sums, const void* a, const void* b, int lanes) {
  dot_products.store(1, std::memory_order_relaxed);
  for (int lane = 0; lane < lanes; ++lane) {
    static_cast<uint32_t*>(sums)[lane] +=
        DotOfBytes(static_cast<const uint8_t*>(a) + 4 * lane, static_cast<const uint8_t*>(b) + 4 * lane);
  }
}

bool RequestTiles() { return permitted = !Are("refused"); }

void Ldtilecfg(const void* from) {
  const auto* bytes = static_cast<const uint8_t*>(from);
  const auto zeros = [&](int begin, int end) { return std::count(bytes + begin, bytes + end, 0) == end - begin; };
  FaultUnless(bytes[0] == 1 && zeros(1, 16) && zeros(32, 48) && zeros(56, 64),
              "palette 1 has eight tiles, and zeros elsewhere");
  for (int tile = 0; tile < 8; ++tile) {
    tiles[tile] = {bytes[48 + tile], bytes[16 + 2 * tile] | bytes[17 + 2 * tile] << 8};
    FaultUnless(tiles[tile].rows <= 16 && tiles[tile].row_bytes <= 64, "a tile has at most 16 rows of 64 bytes");
  }
}

void Tilerelease() { std::ranges::fill(tiles, Tile{}); }
void Tilezero(int tile) { std::memset(Configured(tile).bytes, 0, sizeof(Tile::bytes)); }

void Tileloadd(int tile, const void* from, int64_t stride) {
  Tile& to = Configured(tile);
  for (int row = 0; row < to.rows; ++row)
    std::memcpy(to.bytes[row], static_cast<const char*>(from) + row * stride, to.row_bytes);
}

void Tilestored(int tile, void* to, int64_t stride) {
  const Tile& from = Configured(tile);
  for (int row = 0; row < from.rows; ++row)
    std::memcpy(static_cast<char*>(to) + row * stride, from.bytes[row], from.row_bytes);
}

void Tdpbusd(int sums, int a, int b) {
  ForEachSum<uint32_t>(sums, a, b, [](uint32_t& sum, const uint8_t* x, const uint8_t* w) { sum += DotOfBytes(x, w); });
}

// The hardware adds the same terms in another order.
void Tdpbf16ps(int sums, int a, int b) {
  ForEachSum<float>(sums, a, b, [](float& sum, const uint8_t* x, const uint8_t* w) {
    sum = Flushed(sum + Widened(x) * Widened(w) + Widened(x + 2) * Widened(w + 2));
  });
}

}  // namespace model

// The tests call this in place of SupportedIsas. The rest of each set must be real.
std::vector<Isa> ModelledIsas() {
  std::vector<Isa> isas;
  if (Has(kBuiltIsa, Isa::kAvxVnni) && Has(ActiveIsa(), Isa::kAvx2)) isas.push_back(Isa::kAvxVnni);
  if (Has(kBuiltIsa, Isa::kAmx) && Has(ActiveIsa(), Isa::kAvx512Bf16)) isas.push_back(Isa::kAmx);
  return isas;
}

TEST_CASE("the modelled instructions are used exactly if they are right and allowed") {
  const bool right = !model::Are("wrong"), tiles = right && !model::Are("refused");
  if (Has(kBuiltIsa, Isa::kAmx)) CHECK((AmxKernelsFor(Isa::kAmx) != nullptr) == tiles);
  for (const Isa isa : ModelledIsas()) {
    constexpr int64_t kSize = 64;
    const std::vector<uint8_t> bytes(kSize * kSize, 200);
    std::vector<int32_t> zeros(kSize), y(kSize * kSize);
    const Int8Weights weights = {bytes.data(), true, 1, kSize, kSize, kSize, 1, zeros.data()};
    const Owned filter(Context(), weights, ChooseLayout(Context(), weights, {}, isa));
    model::dot_products = model::tile_products = 0;
    ConvolveInt8(Context(), {bytes.data(), kSize, {}}, {}, filter, y.data(), {});
    CHECK(std::ranges::count(y, kSize * 200 * -56) == kSize * kSize);
    CHECK((model::dot_products > 0) == (isa == Isa::kAvxVnni && right));
    CHECK((model::tile_products > 0) == (isa == Isa::kAmx && tiles));
    if (isa != Isa::kAmx) continue;
    const MatrixLayout layout(kSize, kSize, Storage::kBfloat16Pairs, isa);
    CHECK((layout.kernel().tile_rows == AmxKernels::kTileRows) == tiles);
  }
}

}  // namespace ortolan
