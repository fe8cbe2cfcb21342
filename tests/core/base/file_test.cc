#include "base/os/file.h"

#include <unistd.h>

#include "base/support.h"

namespace ortolan::testing {
namespace {

std::string Read(const File& file, uint64_t offset, size_t count) {
  std::string text(count, '?');
  file.Read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

TEST_CASE("a file reads at any offset, and fails beyond its end") {
  const TemporaryFolder folder;
  const File file(folder.Write("größe.onnx", "0123456789"));
  CHECK(file.size() == 10);
  CHECK(Read(file, 3, 4) == "3456");
  CHECK(Read(file, 10, 0) == "");
  for (const uint64_t offset : {uint64_t{8}, uint64_t{1} << 40, UINT64_MAX}) {
    CHECK(FailsWith(ErrorCode::kFail, "größe.onnx", [&] { Read(file, offset, 4); }));
  }
}

TEST_CASE("a file that changes has a new stamp, and one that shrinks is an error") {
  const TemporaryFolder folder;
  const std::string path = folder.Write("model", "0123456789");
  const File file(path);
  CHECK((File(path).stamp() == file.stamp()));
  folder.Write("model", "012");
  CHECK((File(path).stamp() != file.stamp()));
  CHECK(FailsWith(ErrorCode::kFail, "truncated", [&] { Read(file, 0, 10); }));
}

TEST_CASE("what is no regular file is refused by name, without waiting") {
  const TemporaryFolder folder;
  const std::string path = folder.Write("model", ""), pipe = folder.path() + "/pipe";
  REQUIRE(mkfifo(pipe.c_str(), 0600) == 0);
  const auto opening = [](const std::string& name) { return [=] { const File file(name); }; };
  CHECK(FailsWith(ErrorCode::kNoSuchFile, "model2\" does not exist", opening(path + "2")));
  CHECK(FailsWith(ErrorCode::kNoSuchFile, "does not exist", opening(path + "/inner")));
  CHECK(FailsWith(ErrorCode::kInvalidArgument, "a folder", opening(folder.path())));
  CHECK(FailsWith(ErrorCode::kInvalidArgument, "not a regular file", opening(pipe)));
  CHECK(FailsWith(ErrorCode::kInvalidArgument, "null character", opening(path + '\0' + "x")));
}

TEST_CASE("paths resolve through links, or to nothing") {
  const TemporaryFolder folder;
  const std::string path = folder.Write("inner/model", ""), link = folder.path() + "/link";
  REQUIRE(symlink("inner/../inner/model", link.c_str()) == 0);
  CHECK(ResolvePath(link).value_or("") == ResolvePath(folder.path()).value_or("") + "/inner/model");
  CHECK(!ResolvePath(path + "2"));
  CHECK(!ResolvePath(path + '\0' + "x"));
}

}  // namespace
}  // namespace ortolan::testing
