#include "base/keyed_hash.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/os/os.h"

namespace ortolan {

KeyedHash::KeyedHash() : has_key_(os::FillRandom(std::as_writable_bytes(std::span(keys_)))) {}

Digest KeyedHash::OfBlock(std::span<const std::byte> block, const Key& key) {
  unsigned __int128 sum = 0;
  const auto add = [&](const uint64_t (&pair)[2], size_t place) {
    sum += static_cast<unsigned __int128>(pair[0] + key[place]) * (pair[1] + key[place + 1]);
  };
  add({block.size(), 0}, 0);
  uint64_t pair[2], rest[2] = {};
  size_t at = 0;
#pragma GCC unroll 4
  for (; at + sizeof pair <= block.size(); at += sizeof pair) {
    std::memcpy(pair, block.data() + at, sizeof pair);
    add(pair, 2 + at / 8);
  }
  if (at < block.size()) {
    std::memcpy(rest, block.data() + at, block.size() - at);
    add(rest, 2 + at / 8);
  }
  return {static_cast<uint64_t>(sum), static_cast<uint64_t>(sum >> 64)};
}

Digest KeyedHash::Of(std::span<const std::byte> bytes, const Context& context) const {
  std::vector<Digest> digests;
  size_t level = 0;
  for (; bytes.size() > kBlockBytes; ++level) {
    std::vector<Digest> above((bytes.size() - 1) / kBlockBytes + 1);
    context.ParallelFor(std::ssize(above), kBlockBytes / 8.0, [&](Chunk chunk) {
      for (int64_t block = chunk.begin; block < chunk.end; ++block) {
        const std::span rest = bytes.subspan(block * kBlockBytes);
        above[block] = OfBlock(rest.first(std::min(kBlockBytes, rest.size())), keys_[level]);
      }
    });
    digests = std::move(above);
    bytes = std::as_bytes(std::span(digests));
  }
  return OfBlock(bytes, keys_[level]);
}

}  // namespace ortolan
