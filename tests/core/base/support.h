#pragma once

// What the base layer's tests share.

#include <doctest/doctest.h>
#include <ftw.h>
#include <sys/stat.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>
#include <thread>

#include "base/error.h"
#include "base/os/os.h"

namespace ortolan::testing {

// Whether `body` throws an Error with that code, whose message holds those words.
template <class Body>
bool FailsWith(ErrorCode code, std::string_view words, Body body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.code() == code && error.message().find(words) != std::string::npos) return true;
    MESSAGE(error.message());
  }
  return false;
}

// Waits for another thread, and gives up only after far longer than a loaded machine would need.
template <class Condition>
bool Eventually(Condition condition) {
  const int64_t deadline = os::CoarseMilliseconds() + 20'000;
  while (!condition()) {
    if (os::CoarseMilliseconds() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    const std::string parent = os::Variable("TMPDIR");
    path_ = (parent.empty() ? "/tmp" : parent) + "/ortolan-XXXXXX";
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    const auto erase = [](const char* path, const struct stat*, int, FTW*) { return std::remove(path); };
    nftw(path_.c_str(), erase, 16, FTW_DEPTH | FTW_PHYS);
  }

  const std::string& path() const { return path_; }

  // Makes the file and the folders that lead to it, and returns its path.
  std::string Write(const std::string& name, std::string_view content) const {
    std::string path = path_ + "/" + name;
    for (size_t end = path_.size(); (end = path.find('/', end + 1)) != std::string::npos;) {
      mkdir(path.substr(0, end).c_str(), 0700);
    }
    std::FILE* file = std::fopen(path.c_str(), "wb");
    REQUIRE(file != nullptr);
    CHECK(std::fwrite(content.data(), 1, content.size(), file) == content.size());
    CHECK(std::fclose(file) == 0);
    return path;
  }

 private:
  std::string path_;
};

}  // namespace ortolan::testing
