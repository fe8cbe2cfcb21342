#pragma once

// The cache of packed weights on disk. This is the only header of its folder that the rest of the core includes, so
// that a build can leave the folder out. docs/serving.md has what it promises.

#include <memory>
#include <span>
#include <string>

#include "graph/weight_loader.h"
#include "session/options.h"

namespace ortolan {

// The keeper of one load's weights.
class WeightCache : public WeightKeeper {
 public:
  // Maps the cache's file for a model that has just been read from `files`. If there is no sound one, it first calls
  // `load`, which must read the model again and run its passes with the keeper that it is given. A failure to write is
  // a warning. Returns the file's path, or "" if the weights are not mapped.
  virtual std::string Open(std::span<const File::Stamp> files, FunctionRef<void(WeightKeeper&)> load) = 0;
};

// Null unless the options or the environment name a folder, or the model has been compiled into the default one.
std::unique_ptr<WeightCache> FindCache(const ModelSource& source, const SessionOptions& options,
                                       const Context& context);

// The options with the folder in which `ortolan compile` is to put a model.
SessionOptions ForCompiling(SessionOptions options);

}  // namespace ortolan
