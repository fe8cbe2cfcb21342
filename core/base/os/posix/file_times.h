#pragma once

#include <sys/stat.h>

#include <cstdint>

namespace ortolan {

// In nanoseconds since 1970.
struct FileTimes {
  explicit FileTimes(const struct stat& status)
#ifdef __APPLE__
      : read(Count(status.st_atimespec)),
        modified(Count(status.st_mtimespec)),
        changed(Count(status.st_ctimespec)){}
#else
      : read(Count(status.st_atim)), modified(Count(status.st_mtim)), changed(Count(status.st_ctim)) {
  }
#endif

        static int64_t Count(const timespec& time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  }

  int64_t read, modified, changed;
};

}  // namespace ortolan
