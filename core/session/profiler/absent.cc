#include "base/absent.h"

#include "session/profiler/trace.h"

namespace ortolan {

std::shared_ptr<Trace> StartTrace(const std::string& /*prefix*/) {
  AbsentPart{"the profiler", "ORTOLAN_PROFILER"}.Refuse();
}

}  // namespace ortolan
