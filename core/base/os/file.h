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
class File : public std::enable_shared_from_this<File> {
 public:
  struct Stamp : FileStamp {
    bool operator==(const Stamp&) const = default;

    // Which file it is, and when anything about it last changed. Any is 0 where the system does not say.
    uint64_t device = 0, inode = 0;
    int64_t changed_ns = 0;
  };

  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // As it was when it was opened.
  const Stamp& stamp() const { return stamp_; }
  Stamp CurrentStamp() const;
  // Whether it can make sure that any write from now on will give the file another stamp. It may wait for the disk.
  bool MakeChangesVisible() const;
  uint64_t size() const { return stamp_.size; }

  // Fills `destination` or throws.
  void Read(uint64_t offset, std::span<std::byte> destination) const;
  // Maps part of the file for as long as the result lives. Returns null if the system refuses.
  std::shared_ptr<const std::byte> Map(uint64_t offset, size_t length) const;
  // Maps all of it, and where the system allows, keeps the mapping as it is when the file is truncated or overwritten.
  // The File must outlive the result.
  std::shared_ptr<const std::byte> MapGuarded() const;

 private:
  intptr_t handle_;
  Stamp stamp_;
};

// The absolute path with every link followed and / between its parts, or nothing if it leads nowhere.
std::optional<std::string> ResolvePath(const std::string& path);

}  // namespace ortolan
