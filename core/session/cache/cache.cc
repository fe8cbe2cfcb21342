#include "session/cache/cache.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/os/folder.h"
#include "base/os/os.h"
#include "session/cache/cache_folder.h"
#include "session/cache/cache_keys.h"
#include "session/cache/weight_file.h"
#include "session/env.h"

namespace ortolan {
namespace {

// The folder that the options or the environment name. An empty one turns the cache off.
std::optional<std::string> NamedFolder(const SessionOptions& options) {
  if (options.config.contains("ortolan.cache_dir")) return std::string(options.Entry("ortolan.cache_dir"));
  std::string variable = os::Variable("ORTOLAN_CACHE_DIR");
  return variable.empty() ? std::nullopt : std::optional(std::move(variable));
}

// It is not beside the model, where whoever supplies a model could also supply packed weights, which are not checked as
// a model is.
std::string DefaultFolder() {
  const std::string caches = UserCacheFolder();
  return caches.empty() ? "" : caches + "/ortolan";
}

// Takes a lock, so that one of the workers that start together makes a cache while the others wait for it. They give up
// on one that seems stuck.
void TakeTurn(const std::string& path, const Context& context, std::optional<LockFile>& lock) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  while (lock.emplace(path).taken_by_another() && std::chrono::steady_clock::now() < deadline) {
    context.CheckStop();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

class Recorder final : public SharingKeeper {
 public:
  Recorder(WeightStore& store, const Context& context) : SharingKeeper(store, context), keys_(context) {}

  Digest KeyOf(const Recipe& recipe) override { return keys_.Next(recipe); }
  Tensor Keep(const Digest& key, const Tensor& made) override { return tensors[key] = SharingKeeper::Keep(key, made); }

  std::map<Digest, Tensor> tensors;

 private:
  RecipeKeys keys_;
};

class FolderCache final : public WeightCache {
 public:
  FolderCache(std::string folder, const ModelSource& source, const SessionOptions& options, const Context& context)
      : folder_(std::move(folder)),
        most_bytes_(options.ByteEntry("ortolan.cache_max_bytes")),
        source_(source),
        options_(options),
        context_(context),
        env_(options.environment.env()),
        keys_(context) {}

  Digest KeyOf(const Recipe& recipe) override { return keys_.Next(recipe); }

  Tensor Find(const Digest& key) const override {
    if (const auto found = unwritten_.find(key); found != unwritten_.end()) return found->second;
    const WeightFile::Entry* entry = file_ != nullptr ? file_->FindKey(key) : nullptr;
    if (entry == nullptr) return {};
    for (const std::shared_ptr<const WeightFile>& other : mapped_) {
      if (const WeightFile::Entry* equal = other->FindContent(entry->content)) return other->View(*equal, *entry);
    }
    return file_->View(*entry, *entry);
  }

  Tensor FindOrMake(const Context& temporary, const Recipe& recipe, FunctionRef<Tensor()> make) override {
    return env_.weights().FindOrMake(temporary, recipe, make);
  }

  Tensor Keep(const Digest& /*key*/, const Tensor& made) override { return env_.weights().Intern(context_, made); }

  std::string Open(std::span<const File::Stamp> files, FunctionRef<void(WeightKeeper&)> load) override {
    if (!Attempt([&] { Identify(files); })) return "";
    if (!TryToMap()) {
      MakeFolders(folder_.path());
      std::optional<LockFile> lock;
      TakeTurn(folder_.PathOf(stem_ + ".lock"), context_, lock);
      if (!TryToMap()) Make(files, load);
    }
    return file_ != nullptr ? path() : "";
  }

 private:
  std::string path() const { return folder_.PathOf(stem_ + ".weights"); }

  // Turns a failure into a warning.
  bool Attempt(FunctionRef<void()> action) const {
    try {
      action();
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStopped) throw;
      options_.Warn(Format("the weights cannot be cached in {}: {}", Quoted{folder_.path()}, error.message()));
      return false;
    }
  }

  Digest DigestOfModel(std::span<const File::Stamp> files) const {
    const auto digest = [&](const File& file) { return DigestOf(file, 0, file.size(), context_); };
    if (!source_.path) {
      Digester digester;
      digester.Add(DigestOf(source_.bytes.view, context_));
      for (const File::Stamp& stamp : files) {
        const File file(stamp.path);
        digester.Add(digest(file));
        Require(file.CurrentStamp() == stamp, "the model's data has changed during the load");
      }
      return digester.Finish();
    }
    const auto [now, before] = folder_.Examine(CacheFolder::NoteOfModel(*source_.path), files, digest);
    Require(now.has_value(), "the model has changed during the load");
    if (before && before != now) folder_.Forget(*before);
    return *now;
  }

  void Identify(std::span<const File::Stamp> files) {
    model_ = DigestOfModel(files);
    stem_ = Format("{}-{}", model_, DigestOfSettings(source_, options_, context_));
    name_ = Digester().Add(stem_).Finish();
  }

  bool TryToMap() {
    if (!PathExists(path())) return false;
    try {
      Map();
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kStopped) throw;
      options_.logger.Log(Severity::kInfo, "the cache {} cannot be used: {}", Quoted{path()}, error.message());
      return false;
    }
  }

  void Map() {
    auto file = std::make_shared<const WeightFile>(path(), name_);
    const auto verify = [&](const File&) {
      Require(file->Verify(context_), "its weights are damaged");
      return name_;
    };
    const bool unchanged = folder_.Examine(stem_ + ".checked", {&file->file().stamp(), 1}, verify).now.has_value();
    Require(unchanged, "it has changed while it was read");
    file_ = std::move(file);
    ListMappedFiles();
    options_.logger.Log(Severity::kVerbose, "mapped the cache {}", Quoted{path()});
  }

  // Weights that another session has mapped are taken from there, unless that file has been changed since.
  void ListMappedFiles() {
    std::vector<std::weak_ptr<const WeightFile>> others;
    {
      const std::scoped_lock lock(os::ProcessMutex());
      std::vector<std::weak_ptr<const WeightFile>>& all = env_.weight_files();
      std::erase_if(all, [](const auto& file) { return file.expired(); });
      others = all;
      all.push_back(file_);
    }
    for (const std::weak_ptr<const WeightFile>& each : others) {
      const std::shared_ptr<const WeightFile> other = each.lock();
      if (other != nullptr && other->file().CurrentStamp() == other->file().stamp()) mapped_.push_back(other);
    }
  }

  void Make(std::span<const File::Stamp> files, FunctionRef<void(WeightKeeper&)> load) {
    Recorder recorder(env_.weights(), context_);
    load(recorder);
    const bool unchanged = Attempt([&] {
      const auto is_current = [](const File::Stamp& stamp) { return File(stamp.path).stamp() == stamp; };
      Require(std::ranges::all_of(files, is_current) && DigestOfModel(files) == model_,
              "the model has changed during the load");
    });
    if (unchanged && !Attempt([&] { Write(recorder.tensors, files); })) unwritten_ = std::move(recorder.tensors);
  }

  void Write(const std::map<Digest, Tensor>& tensors, std::span<const File::Stamp> files) {
    const WeightFile::Draft draft(tensors, context_);
    Require(draft.size() <= most_bytes_, "they take {}, and ortolan.cache_max_bytes allows {}", ByteCount{draft.size()},
            ByteCount{most_bytes_});
    // Data that the caller has supplied from memory may be more private than the model's files.
    const bool from_files = source_.path && source_.external_data.empty() && source_.initializers.empty();
    AtomicFile file(path(), ReadersOf(from_files ? files : files.first(0)));
    RemoveFile(path());
    folder_.Trim(most_bytes_ - draft.size());
    draft.Write(name_, file, context_);
    file.Flush();
    file.Commit();
    options_.logger.Log(Severity::kVerbose, "wrote the cache {}", Quoted{path()});
    Map();
  }

  const CacheFolder folder_;
  const uint64_t most_bytes_;
  const ModelSource& source_;
  const SessionOptions& options_;
  const Context& context_;
  Env& env_;
  RecipeKeys keys_;

  Digest model_, name_;
  std::string stem_;
  std::shared_ptr<const WeightFile> file_;
  std::vector<std::shared_ptr<const WeightFile>> mapped_;  // By other sessions, the oldest first.
  std::map<Digest, Tensor> unwritten_;                     // What was made for a file that could not be written.
};

}  // namespace

std::unique_ptr<WeightCache> FindCache(const ModelSource& source, const SessionOptions& options,
                                       const Context& context) {
  std::optional<std::string> folder = NamedFolder(options);
  if (!folder && source.path) {
    const CacheFolder compiled(DefaultFolder());
    if (PathExists(compiled.PathOf(CacheFolder::NoteOfModel(*source.path)))) folder = compiled.path();
  }
  if (!folder || folder->empty()) return nullptr;
  Require(folder->find('\0') == std::string::npos, "the path {} holds a null character", Quoted{*folder});
  return std::make_unique<FolderCache>(*std::move(folder), source, options, context);
}

SessionOptions ForCompiling(SessionOptions options) {
  const std::string folder = NamedFolder(options).value_or(DefaultFolder());
  Require(!folder.empty(), "there is no folder for the cache: name one, or set HOME");
  options.config["ortolan.cache_dir"] = folder;
  options.warn = [](std::string_view message) { Fail(ErrorCode::kFail, "{}", message); };
  return options;
}

}  // namespace ortolan
