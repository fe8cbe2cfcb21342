#include "onnx/sparse/sparse.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "tensor/convert.h"

namespace ortolan::onnx {
namespace {

// A limit on the dense size of a sparse tensor, since a few bytes of a file could otherwise claim any amount of memory.
constexpr uint64_t kMaxSparseBytes = uint64_t{2} << 30;

}  // namespace

void RequireSparseTensors() {}

Tensor Scatter(const Tensor& values, const Tensor& indices, const Shape& shape) {
  const int64_t count = ElementCount(shape), rank = std::ssize(shape);
  const size_t size = SizeOf(values.type());
  Require(count * size <= kMaxSparseBytes, "as a dense tensor it exceeds the limit of {}", ByteCount{kMaxSparseBytes});
  const bool flat = indices.rank() == 1;
  Require(flat ? indices.size() == values.size() : indices.shape() == Shape{values.size(), rank},
          "its indices {} do not fit its values {}", indices, values);
  const std::vector<int64_t> positions = ToIntegers(indices);
  const std::span<const int64_t> extents = flat ? std::span(&count, 1) : std::span<const int64_t>(shape);
  Tensor dense(values.type(), shape);
  const bool strings = values.type() == DataType::kString;
  if (!strings) std::fill_n(dense.raw(), dense.bytes(), std::byte{0});
  for (int64_t i = 0; i < values.size(); ++i) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      const int64_t position = positions[i * extents.size() + axis];
      Require(position >= 0 && position < extents[axis], "its index {} is outside its shape {}", position, shape);
      offset = offset * extents[axis] + position;
    }
    if (strings) {
      dense.data<std::string>()[offset] = values.data<std::string>()[i];
    } else {
      std::memcpy(dense.raw() + offset * size, values.raw() + i * size, size);
    }
  }
  return dense;
}

}  // namespace ortolan::onnx
