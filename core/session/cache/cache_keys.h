#pragma once

#include <map>

#include "graph/weight_loader.h"
#include "session/options.h"

namespace ortolan {

// The digest of the core's source code, which tells builds of one release number apart. See cmake/source_digest.cmake.
std::string_view SourceDigest();

// The digest of all that decides a load's weights besides the model's files: the build, the processor, the options, and
// the data that they supply.
Digest DigestOfSettings(const ModelSource& source, const SessionOptions& options, const Context& context);

// The keys of one load's recipes. Equal recipes are numbered, in case something that they leave out tells them apart.
class RecipeKeys {
 public:
  explicit RecipeKeys(const Context& context) : context_(context) {}

  Digest Next(const Recipe& recipe);

 private:
  const Context& context_;
  std::map<Digest, int64_t> counts_;
};

}  // namespace ortolan
