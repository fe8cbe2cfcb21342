#pragma once

// Digests that tell contents apart. They are as fast as memory, and are not made to resist someone who wants two
// contents to collide.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/threads/context.h"

namespace ortolan {

class File;

struct Digest {
  uint64_t low = 0, high = 0;

  auto operator<=>(const Digest&) const = default;
};

// Prints as 32 hexadecimal digits.
void Print(std::string& out, const Digest& digest);

// These two agree on equal bytes, whatever the number of threads.
Digest DigestOf(std::span<const std::byte> bytes, const Context& context = {});
Digest DigestOf(const File& file, uint64_t offset, uint64_t size, const Context& context);

// The digest of a list of small values.
class Digester {
 public:
  Digester& Add(int64_t number) { return Append(&number, sizeof number); }
  Digester& Add(const Digest& digest) { return Append(&digest, sizeof digest); }
  Digester& Add(std::string_view text) { return Add(std::ssize(text)).Append(text.data(), text.size()); }
  Digester& Add(std::span<const int64_t> list) { return Add(std::ssize(list)).Append(list.data(), list.size_bytes()); }

  const std::string& bytes() const { return bytes_; }
  Digest Finish() const { return DigestOf(std::as_bytes(std::span(bytes_))); }

 private:
  Digester& Append(const void* bytes, size_t count);

  std::string bytes_;
};

}  // namespace ortolan
