#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ortolan {

// Writes a file whole or not at all. The bytes go to a draft beside it, and what is at the path stays until Commit.
// A link is followed, and a device or a pipe is written to directly.
class AtomicFile {
 public:
  // The file keeps its permissions and, as far as this process may, its owner. One that does not exist yet takes those
  // of the file at `like`, if there is one.
  explicit AtomicFile(const std::string& path, const std::string& like = {});
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  // Deletes a draft that was not committed.
  ~AtomicFile();

  void Write(std::string_view bytes);
  // Waits for the disk. A full one fails here at the latest, so files that belong together can all be flushed first.
  void Flush();
  void Commit();

 private:
  [[noreturn]] void FailWithLastError() const;

  std::string path_, target_, draft_;  // As it was given; with links followed; empty if there is none.
  intptr_t handle_ = -1;
};

}  // namespace ortolan
