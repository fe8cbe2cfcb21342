#include "onnx/tensor_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/integer.h"
#include "onnx/integer_list.h"
#include "onnx/sparse/sparse.h"
#include "tensor/convert.h"

namespace ortolan::onnx {
namespace {

// Smaller tensors are copied, since a process may have only about 65,000 mappings.
constexpr uint64_t kMappedFrom = 1 << 20;

uint64_t ParseCount(const std::string& text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  Require(error == std::errc() && end == text.data() + text.size(), "{} is no offset or length of external data",
          Quoted{text});
  return count;
}

void ParsePlaceEntry(Fields fields, ExternalData::Place& place) {
  std::string key, value;
  while (fields.Next()) {
    if (fields.number() == 1) key = fields.String();
    if (fields.number() == 2) value = fields.String();
  }
  if (key == "location") place.location = value;
  if (key == "offset") place.offset = ParseCount(value);
  if (key == "length") place.length = ParseCount(value);
}

// Expands elements of under 8 bits, packed lowest bits first at the start of the tensor's memory, to a byte each.
void Unpack(Tensor& tensor) {
  const int bits = TraitsOf(tensor.type()).bits;
  auto* bytes = reinterpret_cast<uint8_t*>(tensor.raw());
  for (int64_t i = tensor.size(); i-- > 0;) {
    const int64_t byte = i * bits / 8, shift = i * bits % 8;
    const int pair = bytes[byte] | (shift + bits > 8 ? bytes[byte + 1] << 8 : 0);
    bytes[i] = pair >> shift & ((1 << bits) - 1);
  }
}

// Reads in parallel, since most of the time is spent on page faults in the new memory.
void Fetch(const Context& context, const Extent& extent, uint64_t start, std::span<std::byte> destination) {
  constexpr int64_t kPiece = 128 << 10;
  context.ParallelFor(CeilDivide(std::ssize(destination), kPiece), kPiece, [&](Chunk chunk) {
    const size_t begin = chunk.begin * kPiece;
    extent.Read(start + begin,
                destination.subspan(begin, std::min<size_t>(chunk.size() * kPiece, destination.size() - begin)));
  });
}

// Turns the bytes of a file into those of a tensor.
void Normalize(Tensor& tensor, bool packed) {
  if (packed) Unpack(tensor);
  if (tensor.type() != DataType::kBool) return;
  for (std::byte& byte : std::span(tensor.raw(), tensor.bytes())) byte = static_cast<std::byte>(byte != std::byte{0});
}

// A tensor whose elements are a run of bytes, or a list that stands for those.
struct StoredTensor {
  Tensor Read(const Context& context) const {
    Tensor tensor(type, shape, context.memory());
    const std::span destination(tensor.raw(), static_cast<size_t>(bytes));
    list ? list->Read(context, extent, start, destination) : Fetch(context, extent, start, destination);
    Normalize(tensor, packed);
    return tensor;
  }

  // Some of the elements, as a vector. They are read from the last one that starts a byte.
  Tensor Read(const Context& context, int64_t first, int64_t count) const {
    const int64_t bits = packed ? TraitsOf(type).bits : 8 * static_cast<int64_t>(SizeOf(type));
    const int64_t skipped = first % (8 / std::gcd(bits, 8));
    StoredTensor part = *this;
    part.shape = {skipped + count};
    part.start = (first - skipped) * bits / 8;
    part.bytes = CeilDivide((skipped + count) * bits, 8);
    return part.Read(context).Sliced(0, skipped, count);
  }

  DataType type;
  Shape shape;
  Extent extent;
  uint64_t bytes;
  bool packed;
  std::shared_ptr<IntegerList> list;
  uint64_t start = 0;  // Of its bytes, among all that are stored.
};

[[noreturn]] void FailAsChanged(const File::Stamp& file) {
  Fail(ErrorCode::kFail, "{} has changed during the load", Quoted{file.path});
}

// A model may have more files than a process can keep open, so the later ones are opened again.
Tensor ReadLater(WeightLoader& loader, const std::string& name, const StoredTensor& stored) {
  const File* file = stored.extent.file;
  if (file != nullptr) loader.Hold(file->shared_from_this());
  const auto read = [held = file != nullptr ? file->weak_from_this() : std::weak_ptr<const File>(),
                     stamp = file != nullptr ? file->stamp() : File::Stamp(), name,
                     stored](const Context& context, auto... range) {
    StoredTensor part = stored;
    try {
      std::shared_ptr<const File> open = held.lock();
      if (open == nullptr && part.extent.file != nullptr) {
        open = std::make_shared<File>(stamp.path);
        if (open->stamp() != stamp) FailAsChanged(stamp);
      }
      part.extent.file = open.get();
      Tensor tensor = part.Read(context, range...);
      // A file that was renamed or deleted is still whole, so only its size and time of modification count.
      if (open != nullptr && FileStamp(open->CurrentStamp()) != FileStamp(stamp)) FailAsChanged(stamp);
      return tensor;
    } catch (...) {
      RethrowWithContext(Format("tensor {}", Quoted{name}));
    }
  };
  return loader.Defer(stored.type, stored.shape, {"read " + name}, read, {ElementCount(stored.shape), 1, read});
}

Tensor Decode(const Context& context, TensorProto& proto, ExternalData& external, bool may_map, WeightLoader* loader) {
  const DataType type = ToDataType(proto.type);
  const int64_t count = ElementCount(proto.dims);
  const Shape shape(proto.dims.begin(), proto.dims.end());
  if (type == DataType::kString) {
    Require(std::ssize(proto.strings) == count, "its size is {}, but it has {} strings", count, proto.strings.size());
    if (count == 0) return {type, shape};
    const auto strings = std::make_shared<std::vector<std::string>>(std::move(proto.strings));
    return Tensor::Borrow(type, shape, strings->data(), strings);
  }

  const int bits = TraitsOf(type).bits;
  // Types of under 8 bits are packed, except for 6-bit types in a list of integers.
  const bool is_list = proto.raw && proto.raw->is_list && !proto.is_external;
  const bool packed = bits < 8 && (bits != 6 || (proto.raw && !is_list) || proto.is_external);
  const uint64_t needed = packed ? CeilDivide(count * bits, 8) : count * SizeOf(type);
  const std::span<const std::byte> reals =
      proto.doubles.empty() ? std::as_bytes(std::span(proto.floats)) : std::as_bytes(std::span(proto.doubles));
  const size_t integer_bytes = std::min<size_t>(SizeOf(type), 8);
  std::optional<Extent> extent;
  std::shared_ptr<IntegerList> list;
  if (proto.is_external) {
    extent = external.Find(proto.place, needed);
  } else if (is_list) {
    Require(needed / integer_bytes <= proto.raw->size, "its size, {}{}, needs {} integers, but it has at most {}", type,
            shape, needed / integer_bytes, proto.raw->size);
    extent = proto.raw->extent;
    list = std::make_shared<IntegerList>(proto.raw->size, needed / integer_bytes, integer_bytes);
  } else {
    if (proto.raw) extent = proto.raw->extent;
    const uint64_t given = proto.raw       ? proto.raw->size
                           : reals.empty() ? proto.integers.size() * integer_bytes
                                           : reals.size();
    Require(given == needed, "its size, {}{}, needs {} bytes, but it has {}", type, shape, needed, given);
  }

  if (may_map && extent && extent->file != nullptr && needed >= kMappedFrom && !packed && !list &&
      type != DataType::kBool) {
    if (const auto mapped = extent->file->Map(extent->offset, needed))
      return Tensor::Borrow(type, shape, mapped.get(), mapped);
  }
  if (extent) {
    const StoredTensor stored = {type, shape, *extent, needed, packed, list};
    const bool defers = loader != nullptr && needed >= WeightLoader::kFewestDeferredBytes;
    return defers ? ReadLater(*loader, proto.name, stored) : stored.Read(context);
  }
  Tensor tensor(type, shape, context.memory());
  const std::span bytes(tensor.raw(), needed);
  if (!reals.empty()) {
    std::ranges::copy(reals, bytes.begin());
  } else {
    for (size_t i = 0; i < proto.integers.size(); ++i) {
      std::memcpy(&bytes[i * integer_bytes], &proto.integers[i], integer_bytes);
    }
  }
  Normalize(tensor, packed);
  return tensor;
}

// How many more have the number of this one.
size_t LaterFields(Fields fields) {
  size_t count = 0;
  for (const uint64_t number = fields.number(); fields.Next();) count += fields.number() == number ? 1 : 0;
  return count;
}

}  // namespace

TensorProto ParseTensor(Fields fields) {
  TensorProto proto;
  constexpr uint64_t kFloats = 4, kDoubles = 10;
  const auto append = [&](const Fields& list) {
    if (list.number() == kFloats) return list.AppendFixed(proto.floats);
    list.number() == kDoubles ? list.AppendFixed(proto.doubles) : list.AppendInts(proto.integers);
  };
  // A long packed list is left in the file, as raw data is, if it is all there is.
  std::optional<Fields> long_list;
  bool has_list = false;
  while (fields.Next()) {
    switch (fields.number()) {
      case 1: fields.AppendInts(proto.dims); break;
      case 2: proto.type = fields.Int(); break;
      case kFloats:
      case kDoubles:
      case 5:
      case 7:
      case 11:
        if (long_list) append(*std::exchange(long_list, std::nullopt));
        if (!std::exchange(has_list, true) && fields.length() >= WeightLoader::kFewestDeferredBytes) {
          long_list = fields;
        } else {
          append(fields);
        }
        break;
      case 6:
        if (proto.strings.empty()) proto.strings.reserve(1 + LaterFields(fields));
        proto.strings.push_back(fields.String());
        break;
      case 8: proto.name = fields.String(); break;
      case 9: proto.raw = {fields.Message().extent(), fields.Message().remaining()}; break;
      case 13: ParsePlaceEntry(fields.Message(), proto.place); break;
      case 14: proto.is_external = fields.Int() == 1; break;
      default: break;
    }
  }
  if (long_list && !proto.raw) {
    const bool is_fixed = long_list->number() == kFloats || long_list->number() == kDoubles;
    proto.raw = {long_list->Message().extent(), long_list->length(), !is_fixed};
  }
  return proto;
}

NamedTensor TensorReader::Read(TensorProto proto, bool is_initializer) {
  try {
    const auto found = is_initializer ? source_.initializers.find(proto.name) : source_.initializers.end();
    if (found == source_.initializers.end())
      return {proto.name, Decode(context_, proto, external_, is_initializer && source_.map_weights, loader_)};
    const Tensor& given = found->second;
    Require(given.type() == ToDataType(proto.type) && std::ranges::equal(given.shape(), proto.dims),
            "it is {}{}, so {} cannot take its place", ToDataType(proto.type), proto.dims, given);
    return {proto.name, source_.copy_initializers ? given.Clone() : given};
  } catch (...) {
    RethrowWithContext(Format("tensor {}", Quoted{proto.name}));
  }
}

NamedTensor TensorReader::ReadSparse(Fields fields) {
  NamedTensor values;
  Tensor indices;
  std::vector<int64_t> dims;
  while (fields.Next()) {
    if (fields.number() == 1) values = Read(ParseTensor(fields.Message()), false);
    if (fields.number() == 2) indices = ReadAttribute(ParseTensor(fields.Message()));
    if (fields.number() == 3) fields.AppendInts(dims);
  }
  return Densify(values, indices, dims);
}

NamedTensor TensorReader::Densify(const NamedTensor& values, Tensor indices, std::span<const int64_t> dims) {
  try {
    Require(values.tensor && (indices || values.tensor.size() == 0), "it lacks its values or its indices");
    if (!indices) indices = Tensor(DataType::kInt64, {0});
    return {values.name, Scatter(values.tensor, indices, Shape(dims.begin(), dims.end()), loader_)};
  } catch (...) {
    RethrowWithContext(Format("sparse tensor {}", Quoted{values.name}));
  }
}

}  // namespace ortolan::onnx
