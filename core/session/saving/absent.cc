// Takes the place of export.cc in a shared library that is built for size. See cmake/package.cmake.

#include "base/error.h"
#include "session/saving/export.h"

namespace ortolan {

void ExportModel(const ModelSource& /*source*/, const SessionOptions& /*options*/, StopToken& /*stop*/) {
  Fail(ErrorCode::kNotImplemented,
       "this build of Ortolan leaves out the saving of models; build it with -DORTOLAN_OPTIMIZE_SIZE=OFF");
}

}  // namespace ortolan
