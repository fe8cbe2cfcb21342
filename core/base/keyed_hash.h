#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/digest.h"

namespace ortolan {

// Gives digests that may stand in for a comparison of all bytes, within one process. Whoever chooses two different
// contents, the chance that their digests are equal is under 2^-61, as long as no digest is shown to them.
//
// It is a tree of the NH hash (Black et al., "UMAC: fast and secure message authentication", 1999) on 64-bit words,
// with a random key for each level. A level turns each block of 1 KiB into 16 bytes, and errs with a chance of 2^-64.
class KeyedHash {
 public:
  KeyedHash();

  // False if the system gave no random numbers, in which case it must not be used.
  bool has_key() const { return has_key_; }

  Digest Of(std::span<const std::byte> bytes, const Context& context = {}) const;

 private:
  static constexpr size_t kBlockBytes = 1024, kLevels = 7;  // Enough for 2^46 bytes.

  // Two words for the length of a block, and one for each of its words.
  using Key = std::array<uint64_t, 2 + kBlockBytes / 8>;

  static Digest OfBlock(std::span<const std::byte> block, const Key& key);

  std::array<Key, kLevels> keys_ = {};
  bool has_key_;
};

}  // namespace ortolan
