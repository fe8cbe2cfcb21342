#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ortolan {

// Writes a file atomically. The bytes go to a temporary file (the draft) beside it, which Commit renames to the path. A
// symbolic link is followed, and a device or a pipe is written to directly.
class AtomicFile {
 public:
  enum class Readers : uint8_t { kOwner, kAll };

  // The file keeps its permissions and, as far as this process may, its owner. One that does not exist yet takes those
  // of the file at `like`, if there is one.
  explicit AtomicFile(const std::string& path, const std::string& like = {});
  // A new file that nobody may write, in place of whatever has that name, be it a link or a device.
  AtomicFile(const std::string& path, Readers readers);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  // Deletes a draft that was not committed.
  ~AtomicFile();

  void Write(std::string_view bytes);
  // Flushes the draft to disk. A full disk fails here at the latest, so files that belong together can all be flushed
  // before any is committed.
  void Flush();
  void Commit();

 private:
  void CreateDraft(int mode);  // Only on POSIX.
  [[noreturn]] void FailWithLastError() const;

  std::string path_, target_, draft_;  // As it was given; with links followed; empty if there is none.
  intptr_t handle_ = -1;
};

}  // namespace ortolan
