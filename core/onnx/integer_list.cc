#include "onnx/integer_list.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/integer.h"

namespace ortolan::onnx {
namespace {

// The decoded integers of a block fit in the second-level cache.
constexpr int64_t kBlockBytes = 16 << 10;

bool EndsInteger(std::byte byte) { return byte < std::byte{0x80}; }

}  // namespace

std::vector<IntegerList::Mark> IntegerList::FindMarks(const Context& context, const Extent& list) const {
  const int64_t blocks = CeilDivide(static_cast<int64_t>(bytes_), kBlockBytes);
  std::vector<Mark> marks(blocks + 1);
  context.ParallelFor(blocks, kBlockBytes, [&](Chunk chunk) {
    std::vector<std::byte> bytes;
    for (int64_t block = chunk.begin; block < chunk.end; ++block) {
      const uint64_t start = block * kBlockBytes;
      bytes.resize(std::min<uint64_t>(kBlockBytes, bytes_ - start));
      list.Read(start, bytes);
      const auto end = std::find_if(bytes.rbegin(), bytes.rend(), EndsInteger).base();
      const auto items = std::count_if(bytes.begin(), end, [](std::byte byte) { return EndsInteger(byte); });
      marks[block + 1] = {start + (end - bytes.begin()), static_cast<uint64_t>(items)};
    }
  });
  for (int64_t block = 0; block < blocks; ++block) marks[block + 1].item += marks[block].item;
  if (marks.back().byte != bytes_) Fail(ErrorCode::kInvalidProtobuf, "its list of integers ends within a number");
  Require(marks.back().item == count_, "its size needs {} integers, but it has {}", count_, marks.back().item);
  return marks;
}

void IntegerList::Read(const Context& context, const Extent& list, uint64_t offset, std::span<std::byte> destination) {
  if (const std::scoped_lock lock(mutex_); marks_.empty()) marks_ = FindMarks(context, list);
  const uint64_t first = offset / item_bytes_, end = first + destination.size() / item_bytes_;
  const auto from = std::ranges::upper_bound(marks_, first, {}, &Mark::item) - 1;
  const auto to = std::ranges::lower_bound(from, marks_.end(), end, {}, &Mark::item);
  context.ParallelFor(to - from, 8 * kBlockBytes, [&](Chunk chunk) {
    std::vector<std::byte> bytes;
    std::vector<int64_t> integers;
    for (auto mark = from + chunk.begin; mark != from + chunk.end; ++mark) {
      bytes.resize(mark[1].byte - mark->byte);
      list.Read(mark->byte, bytes);
      integers.clear();
      Stream stream(bytes);
      Fields(stream).AppendPackedInts(integers);
      Require(integers.size() == mark[1].item - mark->item, "its list of integers has changed during the load");
      for (uint64_t item = std::max(first, mark->item); item < std::min(end, mark[1].item); ++item) {
        std::memcpy(&destination[(item - first) * item_bytes_], &integers[item - mark->item], item_bytes_);
      }
    }
  });
}

}  // namespace ortolan::onnx
