#include "onnx/sparse/sparse.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.h"
#include "tensor/convert.h"

namespace ortolan::onnx {
namespace {

// A limit on the dense size of a sparse tensor, since a few bytes of a file could otherwise claim any amount of memory.
constexpr uint64_t kMaxSparseBytes = uint64_t{2} << 30;

// The entries of a sparse tensor, which it reads a block at a time.
class Entries {
 public:
  // Checks every index.
  Entries(const Tensor& values, const Tensor& indices, const Shape& shape)
      : values_(values.ViewAs({values.size()})),
        indices_(indices),
        shape_(shape),
        extents_(indices.rank() == 1 ? Shape{ElementCount(shape)} : shape) {
    for (int64_t first = 0; first < values_.size(); first += kInBlock) {
      const auto [lowest, highest] = std::ranges::minmax(OffsetsOfBlock(first));
      blocks_.push_back({first, lowest, highest});
    }
  }

  // A run of the dense tensor's elements.
  Tensor Scatter(Allocator& memory, int64_t first, int64_t count) const {
    Tensor dense(values_.type(), {count}, memory);
    const size_t size = SizeOf(dense.type());
    const bool strings = dense.type() == DataType::kString;
    if (!strings) std::fill_n(dense.raw(), dense.bytes(), std::byte{0});
    for (const Block& block : blocks_) {
      if (block.highest < first || block.lowest >= first + count) continue;
      const std::vector<int64_t> offsets = OffsetsOfBlock(block.first);
      const Tensor values = ReadSlices(values_, 0, block.first, std::ssize(offsets));
      for (size_t i = 0; i < offsets.size(); ++i) {
        const int64_t offset = offsets[i] - first;
        if (offset < 0 || offset >= count) continue;
        if (strings) {
          dense.data<std::string>()[offset] = values.data<std::string>()[i];
        } else {
          std::memcpy(dense.raw() + offset * size, values.raw() + i * size, size);
        }
      }
    }
    return dense;
  }

 private:
  static constexpr int64_t kInBlock = 8192;

  // The standard has the indices in order, so a run of elements needs few blocks.
  struct Block {
    int64_t first, lowest, highest;
  };

  std::vector<int64_t> OffsetsOfBlock(int64_t first) const {
    std::vector<int64_t> offsets(std::min(kInBlock, values_.size() - first));
    const std::vector<int64_t> positions = ToIntegers(ReadSlices(indices_, 0, first, std::ssize(offsets)));
    auto position = positions.begin();
    for (int64_t& offset : offsets) {
      for (const int64_t extent : extents_) {
        Require(*position >= 0 && *position < extent, "its index {} is outside its shape {}", *position, shape_);
        offset = offset * extent + *position++;
      }
    }
    return offsets;
  }

  Tensor values_, indices_;
  Shape shape_, extents_;
  std::vector<Block> blocks_;
};

}  // namespace

void RequireSparseTensors() {}

Tensor Scatter(const Tensor& values, const Tensor& indices, const Shape& shape, WeightLoader* loader) {
  const int64_t count = ElementCount(shape);
  const uint64_t bytes = count * SizeOf(values.type());
  Require(bytes <= kMaxSparseBytes, "as a dense tensor it exceeds the limit of {}", ByteCount{kMaxSparseBytes});
  Require(indices.rank() == 1 ? indices.size() == values.size()
                              : indices.shape() == Shape{values.size(), std::ssize(shape)},
          "its indices {} do not fit its values {}", indices, values);
  const auto entries = std::make_shared<const Entries>(values, indices, shape);
  if (loader == nullptr || bytes < WeightLoader::kFewestDeferredBytes || values.type() == DataType::kString) {
    return entries->Scatter(Heap(), 0, count).ViewAs(shape);
  }
  const auto run = [entries](const Context& context, int64_t first, int64_t size) {
    return entries->Scatter(context.memory(), first, size);
  };
  return loader->Defer(values.type(), shape, {Format("scatter into {}", shape), nullptr, {values, indices}},
                       [=](const Context& context) { return run(context, 0, count).ViewAs(shape); }, {count, 1, run});
}

}  // namespace ortolan::onnx
