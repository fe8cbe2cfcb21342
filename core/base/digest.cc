#include "base/digest.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/os/file.h"

namespace ortolan {
namespace {

// Threads digest blocks of this size, each of which a read from a file leaves in the level-2 cache.
constexpr uint64_t kDigestBlockBytes = 128 << 10;

// The fractions of the square roots of the first primes, as numbers without a pattern.
constexpr std::array<uint64_t, 8> kSalts = {0x6a09e667f3bcc908, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b,
                                            0xa54ff53a5f1d36f1, 0x510e527fade682d1, 0x9b05688c2b3e6c1f,
                                            0x1f83d9abfb41bd6b, 0x5be0cd19137e2179};

uint64_t FoldedProduct(uint64_t a, uint64_t b) {
  const unsigned __int128 product = static_cast<unsigned __int128>(a) * b;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
}

// Four lanes, so that their multiplications overlap, each take 16 bytes of every 64.
Digest DigestOfBlock(std::span<const std::byte> bytes, uint64_t seed) {
  std::array<uint64_t, 4> lanes = {kSalts[4], kSalts[5], kSalts[6], kSalts[7]};
  const auto absorb = [&](const std::byte* line) __attribute__((always_inline)) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < 4; ++lane) {
      uint64_t first = 0, second = 0;
      std::memcpy(&first, line + 16 * lane, 8);
      std::memcpy(&second, line + 16 * lane + 8, 8);
      // A factor of 0 or -1 would lose the other one, were that not added as well.
      const uint64_t a = first ^ kSalts[lane], b = second ^ lanes[lane];
      lanes[lane] = FoldedProduct(a, b) + a + b;
    }
  };
  size_t at = 0;
  for (; at + 64 <= bytes.size(); at += 64) absorb(bytes.data() + at);
  std::array<std::byte, 64> last{};
  std::ranges::copy(bytes.subspan(at), last.begin());
  absorb(last.data());
  Digest digest = {seed, seed};
  for (const uint64_t lane : lanes) {
    digest = {FoldedProduct(digest.low ^ kSalts[0], kSalts[1]) ^ FoldedProduct(lane, kSalts[2]),
              FoldedProduct(digest.high ^ kSalts[3], kSalts[5]) + lane};
  }
  return digest;
}

using BlockReader = FunctionRef<std::span<const std::byte>(uint64_t offset, size_t size, int thread)>;

Digest DigestOfBlocks(uint64_t size, const Context& context, BlockReader read) {
  if (size <= kDigestBlockBytes) return DigestOfBlock(read(0, size, 0), size);
  std::vector<Digest> digests((size - 1) / kDigestBlockBytes + 1);
  context.ParallelFor(std::ssize(digests), kDigestBlockBytes / 4.0, [&](Chunk chunk) {
    for (int64_t block = chunk.begin; block < chunk.end; ++block) {
      const uint64_t offset = block * kDigestBlockBytes;
      digests[block] = DigestOfBlock(read(offset, std::min(kDigestBlockBytes, size - offset), chunk.thread), 0);
    }
  });
  return DigestOfBlock(std::as_bytes(std::span(digests)), size);
}

}  // namespace

void Print(std::string& out, const Digest& digest) {
  for (const uint64_t half : {digest.high, digest.low}) {
    for (int shift = 60; shift >= 0; shift -= 4) out += "0123456789abcdef"[half >> shift & 15];
  }
}

Digest DigestOf(std::span<const std::byte> bytes, const Context& context) {
  return DigestOfBlocks(bytes.size(), context,
                        [&](uint64_t at, size_t count, int) { return bytes.subspan(at, count); });
}

Digest DigestOf(const File& file, uint64_t offset, uint64_t size, const Context& context) {
  const Scratch<std::byte> blocks(Context(), static_cast<int64_t>(std::min(size, kDigestBlockBytes)),
                                  context.threads());
  return DigestOfBlocks(size, context, [&](uint64_t at, size_t count, int thread) {
    const std::span block(blocks.data(thread), count);
    file.Read(offset + at, block);
    return std::span<const std::byte>(block);
  });
}

Digester& Digester::Append(const void* bytes, size_t count) {
  if (count > 0) bytes_.append(static_cast<const char*>(bytes), count);
  return *this;
}

}  // namespace ortolan
