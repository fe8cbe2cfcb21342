#include "base/error.h"

#include <new>
#include <stdexcept>

namespace ortolan {

void FailList(ErrorCode code, std::string_view pattern, std::initializer_list<FormatArgument> arguments) {
  throw Error(code, FormatList(pattern, arguments));
}

void RethrowWithContext(std::string_view where) {
  try {
    throw;
  } catch (Error& error) {
    if (error.code() != ErrorCode::kStopped) error.AddContext(where);
    throw;
  } catch (const std::bad_alloc&) {
    Fail(ErrorCode::kOutOfMemory, "{}: out of memory", where);
  } catch (const std::length_error&) {
    Fail(ErrorCode::kOutOfMemory, "{}: too large for memory", where);
  }
}

}  // namespace ortolan
