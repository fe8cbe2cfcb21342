#pragma once

// What a cache needs to manage a folder that several processes use at once.

#include <cstdint>
#include <string>
#include <vector>

namespace ortolan {

// Where this user's programs keep their caches, or "" if the environment does not say.
std::string UserCacheFolder();

// Makes a folder and those above it. A failure shows when a file is written there.
void MakeFolders(const std::string& path);

struct FolderEntry {
  std::string name;
  uint64_t size;
  int64_t used_ns;  // When it was last written or, as far as the system notes that, read. Counted from 1970.
};

// The regular files in a folder, or none if it cannot be read.
std::vector<FolderEntry> ListFiles(const std::string& folder);

bool PathExists(const std::string& path);
// Whether every user of the machine may read the file. It says no where that is hard to tell.
bool IsReadableByAll(const std::string& path);
// Failures are ignored.
void RemoveFile(const std::string& path);

// A lock between processes and between threads. Its file exists only while it is held, or if its holder was killed.
class LockFile {
 public:
  // Does not wait.
  explicit LockFile(std::string path);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  // Whether another has the lock. If not, this one has it, or there can be no lock in that place.
  bool taken_by_another() const { return taken_by_another_; }

 private:
  std::string path_;
  intptr_t handle_ = -1;
  bool taken_by_another_ = false;
};

}  // namespace ortolan
