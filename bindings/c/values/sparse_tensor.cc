#include "c/values/sparse_tensor.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "c/table/arguments.h"
#include "c/table/entries.h"
#include "c/values/allocator.h"
#include "c/values/type_info.h"

namespace ortolan::capi {
namespace {

SparseTensor& SparseOf(const OrtValue& value) {
  if (!value.sparse) Refuse("the value is not a sparse tensor");
  return *value.sparse;
}

OrtValue* NewSparse(OrtValue values, const int64_t* shape, size_t rank) {
  ByteCount(values.type(), Items(shape, rank, "the dense shape"));
  if (LocationOf(values.memory).on_device()) Refuse("a sparse tensor must be in the CPU's memory");
  auto value = std::make_unique<OrtValue>();
  value->sparse = std::make_shared<SparseTensor>(SparseTensor{{shape, shape + rank}, std::move(values)});
  return value.release();
}

template <class T>
Array BorrowIndices(T* indices, std::span<const int64_t> shape) {
  return BorrowTensor(kCpuMemory, indices, TypeOf<T>(), shape).ToArray();
}

int64_t CountOfValues(const SparseTensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : tensor.values.shape()) count *= size;
  return count;
}

SparseTensor& WithoutIndices(OrtValue& value) {
  SparseTensor& tensor = SparseOf(value);
  if (tensor.format != OrtSparseFormat::kUndefined) Refuse("the sparse tensor already has indices");
  return tensor;
}

// The Fill functions do what the Use functions do, on copies. The value changes only if they succeed.
template <class Use>
void FillSparse(OrtValue& value, const OrtMemoryInfo& memory, const int64_t* shape, size_t rank, const void* values,
                const Use& use_indices) {
  SparseTensor& tensor = WithoutIndices(value);
  const DataType type = tensor.values.type();
  OrtValue copy = AllocateTensor(type, Items(shape, rank, "the shape of the values"));
  if (type == DataType::kString) {
    FillStringTensor(copy, static_cast<Texts>(values), copy.array.size());
  } else {
    copy = OrtValue(CopyOfTensor(BorrowTensor(memory, const_cast<void*>(values), type, {shape, rank}).ToArray()));
  }
  if (LocationOf(memory).on_device()) Refuse("a sparse tensor must be in the CPU's memory");
  const std::unique_ptr<OrtValue> filled(NewSparse(std::move(copy), tensor.shape.data(), tensor.shape.size()));
  use_indices(*filled);
  for (Array* indices : {&filled->sparse->indices, &filled->sparse->row_starts}) {
    if (*indices) *indices = CopyOfTensor(*indices);
  }
  tensor = *filled->sparse;
}

const Array& IndicesOf(const OrtValue& value, OrtSparseIndicesFormat which) {
  using enum OrtSparseIndicesFormat;
  const SparseTensor& tensor = SparseOf(value);
  const bool present = (tensor.format == OrtSparseFormat::kCoo && which == kCoo) ||
                       (tensor.format == OrtSparseFormat::kCsr && (which == kCsrInner || which == kCsrOuter)) ||
                       (tensor.format == OrtSparseFormat::kBlock && which == kBlock);
  if (!present) Refuse("the sparse tensor has no indices of that format");
  return which == kCsrOuter ? tensor.row_starts : tensor.indices;
}

// The row and the column of each value.
Array CoordinatesOfCsr(const SparseTensor& tensor) {
  const std::span<const int64_t> columns = tensor.indices.elements<int64_t>();
  const std::span<const int64_t> starts = tensor.row_starts.elements<int64_t>();
  Array result = Array::Allocate(DataType::kInt64, {{static_cast<int64_t>(columns.size()), 2}});
  if (columns.empty()) return result;
  if (starts.front() != 0 || starts.back() != columns.size() || !std::ranges::is_sorted(starts)) {
    Refuse("the outer indices of a sparse tensor must rise from 0 to the number of its values");
  }
  const std::span<int64_t> coordinates = result.mutable_elements<int64_t>();
  for (size_t row = 0; row + 1 < starts.size(); ++row) {
    for (int64_t i = starts[row]; i < starts[row + 1]; ++i) {
      coordinates[2 * i] = row;
      coordinates[2 * i + 1] = columns[i];
    }
  }
  return result;
}

}  // namespace

Array SparseTensor::ToDense() const {
  if (format == OrtSparseFormat::kUndefined) Refuse("the sparse tensor has no indices yet");
  if (format == OrtSparseFormat::kBlock)
    throw Error(ErrorCode::kNotImplemented, "no operator takes a block-sparse tensor");
  return Array::Sparse(values.ToArray(), format == OrtSparseFormat::kCsr ? CoordinatesOfCsr(*this) : indices, shape);
}

void CreateSparseTensorAsOrtValue(OrtAllocator& allocator, const int64_t* shape, size_t rank,
                                  ONNXTensorElementDataType type, OrtValue*& out) {
  out = NewSparse(AllocateTensor(FromC(type), {{0}}, &allocator), shape, rank);
}

void CreateSparseTensorWithValuesAsOrtValue(const OrtMemoryInfo& memory, void* values, const int64_t* shape,
                                            size_t rank, const int64_t* values_shape, size_t values_rank,
                                            ONNXTensorElementDataType type, OrtValue*& out) {
  const std::span<const int64_t> sizes = Items(values_shape, values_rank, "the shape of the values");
  out = NewSparse(BorrowTensor(memory, values, FromC(type), sizes), shape, rank);
}

void UseCooIndices(OrtValue& value, int64_t* indices, size_t count) {
  SparseTensor& tensor = WithoutIndices(value);
  const int64_t values = CountOfValues(tensor), rank = tensor.shape.size();
  if (count != values && count != values * rank) Refuse("each value needs one index, or one for each axis");
  tensor.indices = count == values ? BorrowIndices(indices, {{values}}) : BorrowIndices(indices, {{values, rank}});
  tensor.format = OrtSparseFormat::kCoo;
}

void UseCsrIndices(OrtValue& value, int64_t* inner, size_t inner_count, int64_t* outer, size_t outer_count) {
  SparseTensor& tensor = WithoutIndices(value);
  const int64_t values = CountOfValues(tensor);
  if (tensor.shape.size() != 2) Refuse("only a matrix can be in the CSR format");
  if (inner_count != values || (outer_count != tensor.shape[0] + 1 && (values > 0 || outer_count > 0))) {
    Refuse("CSR needs an inner index for each value, and one more outer index than there are rows");
  }
  tensor.indices = BorrowIndices(inner, {{values}});
  tensor.row_starts = BorrowIndices(outer, {{static_cast<int64_t>(outer_count)}});
  tensor.format = OrtSparseFormat::kCsr;
}

void UseBlockSparseIndices(OrtValue& value, const int64_t* shape, size_t rank, int32_t* indices) {
  SparseTensor& tensor = WithoutIndices(value);
  tensor.indices = BorrowIndices(indices, Items(shape, rank, "the shape of the indices"));
  tensor.format = OrtSparseFormat::kBlock;
}

void FillSparseTensorCoo(OrtValue& value, const OrtMemoryInfo& memory, const int64_t* shape, size_t rank,
                         const void* values, const int64_t* indices, size_t count) {
  FillSparse(value, memory, shape, rank, values,
             [&](OrtValue& filled) { UseCooIndices(filled, const_cast<int64_t*>(indices), count); });
}

void FillSparseTensorCsr(OrtValue& value, const OrtMemoryInfo& memory, const int64_t* shape, size_t rank,
                         const void* values, const int64_t* inner, size_t inner_count, const int64_t* outer,
                         size_t outer_count) {
  FillSparse(value, memory, shape, rank, values, [&](OrtValue& filled) {
    UseCsrIndices(filled, const_cast<int64_t*>(inner), inner_count, const_cast<int64_t*>(outer), outer_count);
  });
}

void FillSparseTensorBlockSparse(OrtValue& value, const OrtMemoryInfo& memory, const int64_t* shape, size_t rank,
                                 const void* values, const int64_t* indices_shape, size_t indices_rank,
                                 const int32_t* indices) {
  FillSparse(value, memory, shape, rank, values, [&](OrtValue& filled) {
    UseBlockSparseIndices(filled, indices_shape, indices_rank, const_cast<int32_t*>(indices));
  });
}

void GetSparseTensorFormat(const OrtValue& value, OrtSparseFormat& out) { out = SparseOf(value).format; }
void GetSparseTensorValues(const OrtValue& value, const void*& out) { out = SparseOf(value).values.data(); }

void GetSparseTensorValuesTypeAndShape(const OrtValue& value, OrtTensorTypeAndShapeInfo*& out) {
  GetTensorTypeAndShape(SparseOf(value).values, out);
}

void GetSparseTensorIndicesTypeShape(const OrtValue& value, OrtSparseIndicesFormat which,
                                     OrtTensorTypeAndShapeInfo*& out) {
  const Array& indices = IndicesOf(value, which);
  out = new OrtTensorTypeAndShapeInfo(indices.type(), indices.dims());
}

void GetSparseTensorIndices(const OrtValue& value, OrtSparseIndicesFormat which, size_t& count, const void*& out) {
  const Array& indices = IndicesOf(value, which);
  count = indices.size();
  out = indices.data(indices.type());
}

}  // namespace ortolan::capi
