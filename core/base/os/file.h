#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "ortolan/model.h"

namespace ortolan {

// A file open for reading. It is mapped only at the user's wish, since a mapped file that shrinks kills the process.
// Paths are UTF-8 on Windows and the system's own bytes elsewhere.
class File {
 public:
  using Stamp = FileStamp;

  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  const Stamp& stamp() const { return stamp_; }
  uint64_t size() const { return stamp_.size; }

  // Fills `destination` or throws.
  void Read(uint64_t offset, std::span<std::byte> destination) const;
  // Maps part of the file for as long as the result lives. Returns null if the system refuses.
  std::shared_ptr<const std::byte> Map(uint64_t offset, size_t length) const;

 private:
  intptr_t handle_;
  Stamp stamp_;
};

// The absolute path with every link followed and / between its parts, or nothing if it leads nowhere.
std::optional<std::string> ResolvePath(const std::string& path);

}  // namespace ortolan
