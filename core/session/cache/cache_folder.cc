#include "session/cache/cache_folder.h"

#include <algorithm>
#include <chrono>
#include <functional>

#include "base/error.h"
#include "base/os/folder.h"

namespace ortolan {
namespace {

constexpr int64_t kHourNs = 3'600'000'000'000;
// A disk can decay without changing any stamp, so files are read again after this long.
constexpr int64_t kNoteLifetimeNs = 24 * kHourNs;
constexpr size_t kMostModelNotes = 1024;
constexpr size_t kDigestDigits = 32;

int64_t NanosecondsSince1970() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

struct Note {
  Digest Checksum() const { return Digester().Add(stamps).Add(found).Add(written_ns).Finish(); }

  Digest stamps;  // Zero if they cannot be trusted.
  Digest found;
  int64_t written_ns;
  Digest checksum;
};

std::optional<Note> ReadNote(const std::string& path) {
  if (!PathExists(path)) return std::nullopt;
  try {
    Note note{};
    File(path).Read(0, std::as_writable_bytes(std::span(&note, 1)));
    return note.checksum == note.Checksum() ? std::optional(note) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void WriteNote(const std::string& path, Note note, AtomicFile::Readers readers) {
  note.checksum = note.Checksum();
  try {
    AtomicFile file(path, readers);
    file.Write({reinterpret_cast<const char*>(&note), sizeof note});
    file.Commit();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the files are then read again next time.
  }
}

Digest DigestOfStamps(std::span<const File::Stamp> files) {
  Digester digester;
  for (const File::Stamp& file : files) {
    digester.Add(static_cast<int64_t>(file.size)).Add(file.modified_ns).Add(file.changed_ns);
    digester.Add(static_cast<int64_t>(file.device)).Add(static_cast<int64_t>(file.inode));
  }
  return digester.Finish();
}

bool IsCacheFile(std::string_view name, std::string_view extension) {
  return name.ends_with(extension) && name.find_first_not_of("0123456789abcdef") == kDigestDigits;
}

}  // namespace

std::string CacheFolder::NoteOfModel(const std::string& model_path) {
  // Links in the name itself are not followed, so that a link that is pointed at a new model still has its note.
  const size_t name = model_path.find_last_of("/\\") + 1;
  const std::string folder = ResolvePath(model_path.substr(0, name) + '.').value_or("");
  return Format("{}.model", Digester().Add(folder).Add(model_path.substr(name)).Finish());
}

CacheFolder::Finding CacheFolder::Examine(std::string_view note, std::span<const File::Stamp> files,
                                          FunctionRef<Digest(const File& file)> examine) const {
  const std::optional<Note> old = ReadNote(PathOf(note));
  const Digest stamps = DigestOfStamps(files);
  const int64_t now_ns = NanosecondsSince1970();
  Finding finding{.before = old ? std::optional(old->found) : std::nullopt};
  if (old && old->stamps == stamps && old->written_ns <= now_ns && now_ns - old->written_ns < kNoteLifetimeNs) {
    finding.now = old->found;
    return finding;
  }
  Digester digester;
  bool trusted = true;
  for (const File::Stamp& stamp : files) {
    const File file(stamp.path);
    trusted &= file.MakeChangesVisible();
    digester.Add(examine(file));
    if (file.CurrentStamp() != stamp) return finding;
  }
  finding.now = digester.Finish();
  if (trusted || finding.now != finding.before) {
    MakeFolders(path_);
    WriteNote(PathOf(note), {trusted ? stamps : Digest(), *finding.now, now_ns}, ReadersOf(files));
  }
  return finding;
}

void CacheFolder::Forget(const Digest& model) const {
  const std::string prefix = Format("{}-", model);
  for (const FolderEntry& file : ListFiles(path_)) {
    if (file.name.starts_with(prefix) && !file.name.ends_with(".lock")) RemoveFile(PathOf(file.name));
  }
}

void CacheFolder::Trim(uint64_t most_bytes) const {
  std::vector<FolderEntry> files = ListFiles(path_);
  std::ranges::sort(files, std::greater(), &FolderEntry::used_ns);
  const int64_t now_ns = NanosecondsSince1970();
  uint64_t bytes = 0;
  size_t notes = 0;
  for (const auto& [name, size, used_ns] : files) {
    const std::string stem = name.substr(0, name.rfind('.'));
    if (IsCacheFile(name, ".weights") && (bytes += size) > most_bytes) {
      RemoveFile(PathOf(name));
      RemoveFile(PathOf(stem + ".checked"));
    }
    const bool unfinished = IsCacheFile(name, ".lock") || (name.starts_with(".ortolan-") && name.ends_with(".part"));
    if ((unfinished && used_ns < now_ns - kHourNs) || (IsCacheFile(name, ".model") && ++notes > kMostModelNotes) ||
        (IsCacheFile(name, ".checked") && !PathExists(PathOf(stem + ".weights")))) {
      RemoveFile(PathOf(name));
    }
  }
}

AtomicFile::Readers ReadersOf(std::span<const File::Stamp> files) {
  const bool all = !files.empty() && std::ranges::all_of(files, IsReadableByAll, &File::Stamp::path);
  return all ? AtomicFile::Readers::kAll : AtomicFile::Readers::kOwner;
}

}  // namespace ortolan
