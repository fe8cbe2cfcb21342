#include "base/absent.h"

#include "session/cache/cache.h"

namespace ortolan {
namespace {

constexpr AbsentPart kCache = {"the cache of weights", "ORTOLAN_CACHE"};

}  // namespace

std::unique_ptr<WeightCache> FindCache(const ModelSource& /*source*/, const SessionOptions& options,
                                       const Context& /*context*/) {
  if (!options.Entry("ortolan.cache_dir").empty()) options.Warn(kCache.Explain());
  return nullptr;
}

SessionOptions ForCompiling(SessionOptions /*options*/) { kCache.Refuse(); }

}  // namespace ortolan
