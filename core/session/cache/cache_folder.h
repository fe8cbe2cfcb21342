#pragma once

// The files of a cache's folder, whose capitals stand for digests:
//
//     MODEL-SETTINGS.weights   the WeightFile of a model's content, for one build, processor and choice of options
//     MODEL-SETTINGS.checked   a note that that file has been verified
//     MODEL-SETTINGS.lock      held while it is being made
//     PATH.model               a note of the digest of the model that was last at a path
//
// A note saves reading files that have not changed. It holds a digest of their stamps, which include the inode and the
// time of the last change. No program can set those, as it can the size and the time of modification.

#include <optional>
#include <span>
#include <string>

#include "base/digest.h"
#include "base/os/atomic_file.h"
#include "base/os/file.h"

namespace ortolan {

class CacheFolder {
 public:
  struct Finding {
    std::optional<Digest> now;     // Nothing if the files have changed since they were stamped.
    std::optional<Digest> before;  // What the note said, of whichever version of the files.
  };

  explicit CacheFolder(std::string path) : path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  std::string PathOf(std::string_view name) const { return path_ + '/' + std::string(name); }
  static std::string NoteOfModel(const std::string& model_path);

  // What `examine` finds in the files that have these stamps, or what the note says that it has found in them before.
  Finding Examine(std::string_view note, std::span<const File::Stamp> files,
                  FunctionRef<Digest(const File& file)> examine) const;

  // Deletes the files of one model's content.
  void Forget(const Digest& model) const;
  // Deletes the weights that were used longest ago until at most so many bytes are left, and what killed processes have
  // left behind. It touches no file that is not named like one of its own.
  void Trim(uint64_t most_bytes) const;

 private:
  std::string path_;
};

// Who may read what is derived from these files, or from memory if there are none.
AtomicFile::Readers ReadersOf(std::span<const File::Stamp> files);

}  // namespace ortolan
