#include <algorithm>
#include <bit>

#include "ops/math/elementwise.h"
#include "ops/quantize/gguf_formats.h"
#include "ops/reduce/lines.h"

namespace ortolan {
namespace {

static_assert(std::endian::native == std::endian::little, "Words are read and written as their bytes.");

// Each `group` codes are the digits of one number of `width` bits. A row's numbers follow each other bit by bit.
class Packing {
 public:
  explicit Packing(const Attributes& attributes) : axis_(attributes.Int("axis", -1)) {
    if (attributes.Has("bits")) {
      const int64_t bits = attributes.Int("bits");
      Require(!attributes.Has("radix") && !attributes.Has("group_size"), "takes either bits, or radix and group_size");
      Require(bits >= 1 && bits <= 8, "bits must be from 1 to 8, got {}", bits);
      radix_ = int64_t{1} << bits;
    } else {
      radix_ = attributes.Int("radix");
      group_ = attributes.Int("group_size");
      Require(radix_ >= 2 && radix_ <= 256, "radix must be from 2 to 256, got {}", radix_);
      Require(group_ >= 1, "group_size must be positive, got {}", group_);
    }
    int64_t values = 1;
    for (int64_t digit = 0; digit < group_; ++digit) {
      Require(!__builtin_mul_overflow(values, radix_, &values), "{} codes of radix {} do not fit in 63 bits", group_,
              radix_);
    }
    width_ = static_cast<int>(std::bit_width<uint64_t>(values - 1));
  }

  int64_t Axis(int64_t rank) const { return NormalizeAxis(axis_, rank); }

  Dim Words(const Dim& codes, DataType word) const {
    Require(word == DataType::kUint8 || word == DataType::kUint32, "packed words must be uint8 or uint32, got {}",
            word);
    return CeilDivide(CeilDivide(codes, group_) * width_, TraitsOf(word).bits);
  }

  // Makes the output with the axis innermost, and calls `body` with the bytes of each row of the input and of that.
  void ForEachRow(Call& call, FunctionRef<void(std::span<const uint8_t>, std::span<uint8_t>)> body) const {
    const int64_t rank = call.In(0).rank(), axis = Axis(rank);
    const Shape order = OrderWithLast(axis, rank);
    const Tensor x = DenseInOrder(call.context(), call.In(0), order);
    Tensor y = call.OutInOrder(0, order);
    const size_t rows = y.size() / y.dim(axis), read = x.bytes() / rows, written = y.bytes() / rows;
    call.context().ParallelFor(static_cast<int64_t>(rows), 8.0 * static_cast<double>(read + written), [&](Chunk chunk) {
      for (int64_t row = chunk.begin; row < chunk.end; ++row) {
        body({reinterpret_cast<const uint8_t*>(x.raw()) + row * read, read},
             {reinterpret_cast<uint8_t*>(y.raw()) + row * written, written});
      }
    });
  }

  void Pack(std::span<const uint8_t> codes, std::span<uint8_t> bytes) const {
    Pending pending = 0;
    int held = 0;
    size_t next = 0;
    for (uint8_t& byte : bytes) {
      for (; held < 8 && next < codes.size(); held += width_) {
        for (uint64_t digit = 0, weight = 1; digit < group_ && next < codes.size(); ++digit, weight *= radix_) {
          Require(codes[next] < radix_, "the code {} is not below the radix, {}", int{codes[next]}, radix_);
          pending += Pending{codes[next++] * weight} << held;
        }
      }
      byte = static_cast<uint8_t>(pending);
      pending >>= 8;
      held = std::max(held - 8, 0);
    }
  }

  void Unpack(std::span<const uint8_t> bytes, std::span<uint8_t> codes) const {
    Pending pending = 0;
    int held = 0;
    for (size_t next = 0, written = 0; written < codes.size(); pending >>= width_, held -= width_) {
      for (; held < width_; held += 8) pending |= Pending{bytes[next++]} << held;
      uint64_t number = static_cast<uint64_t>(pending) & ((uint64_t{1} << width_) - 1);
      for (int64_t digit = 0; digit < group_ && written < codes.size(); ++digit, number /= radix_) {
        codes[written++] = static_cast<uint8_t>(number % radix_);
      }
    }
  }

 private:
  // Holds a number beside part of a byte.
  using Pending = unsigned __int128;

  int64_t axis_, radix_, group_ = 1;
  int width_;
};

struct PackBits {
  Packing packing;
  DataType word;

  explicit PackBits(const Attributes& attributes)
      : packing(attributes), word(attributes.Type("output_type", DataType::kUint8)) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = word;
    Require(io.Type(0) == DataType::kUint8, "codes must be uint8, got {}", io.In(0));
    Dims shape = io.Shape(0);
    Dim& along = shape[packing.Axis(io.Rank(0))];
    along = packing.Words(along, word);
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    packing.ForEachRow(call, [&](auto codes, auto bytes) { packing.Pack(codes, bytes); });
  }
};

struct UnpackBits {
  Packing packing;

  explicit UnpackBits(const Attributes& attributes) : packing(attributes) {}

  void Infer(Shapes& io) const {
    io.Out(0).type = DataType::kUint8;
    Dims shape = io.Shape(0);
    Dim& along = shape[packing.Axis(io.Rank(0))];
    const Dim words = std::exchange(along, Dim::UnknownSize());
    io.Out(0).shape = shape;
    const Dims count = io.Contents(1);
    Require(count.size() == 1 && MayBeAtLeast(count[0], 0), "the count must be a single value, not negative, got {}",
            count);
    const Dim needed = packing.Words(count[0], io.Type(0));
    Require(MayEqual(words, needed), "{} codes take {} words, got {}", count[0], needed, words);
    along = count[0];
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    packing.ForEachRow(call, [&](auto bytes, auto codes) { packing.Unpack(bytes, codes); });
  }
};

struct DequantizePacked {
  const GgufFormat& format;
  std::vector<int64_t> shape;
  DataType type;

  explicit DequantizePacked(const Attributes& attributes)
      : format(FindGgufFormat(attributes.String("format"))),
        shape(attributes.Ints("shape")),
        type(Floats(attributes.Type("output_dtype", DataType::kFloat32))) {
    Require(!shape.empty() && shape.back() % format.elements == 0, "the shape {} must end in a multiple of {}", shape,
            format.elements);
  }

  int64_t Bytes() const { return ElementCount(shape) / format.elements * format.bytes; }

  static constexpr std::string_view kMakes = "Cast Reshape gguf:Decode";

  // The Python package brings the operator that has the codebooks.
  static bool Lower(Patch& patch) {
    const DequantizePacked op(patch.attributes());
    if (op.format.decode != nullptr) return false;
    const DataType given = patch.In(0).type();
    Require(given == DataType::kUint8 || given == DataType::kUnknown, "the blocks must be uint8, got {}", given);
    const Wire blocks = patch.Op("Reshape", {patch.In(0), patch.Ints({op.Bytes()})});
    const Wire values = patch.Op("gguf:Decode", {blocks}, {{"format", std::string(op.format.name)}});
    const Wire shaped = patch.Op("Reshape", {values, patch.Constant(Tensor::Vector(op.shape))}, {{"allowzero", 1}});
    return patch.Replace(patch.Op("Cast", {shaped}, {{"to", static_cast<int64_t>(op.type)}}));
  }

  void Infer(Shapes& io) const {
    const int64_t bytes = Bytes();
    io.Out(0) = {type, ToDims(shape)};
    Require(io.Type(0) == DataType::kUint8 && MayEqual(io.Shape(0), Dims{bytes}),
            "the shape {} takes uint8[{}], got {}", shape, bytes, io.In(0));
  }

  void Run(Call& call) const {
    const auto* blocks = call.In(0).data<uint8_t>();
    Tensor y = call.Out(0);
    call.context().ParallelFor(y.size() / format.elements, 5.0 * static_cast<double>(format.elements),
                               [&](Chunk chunk) {
                                 for (int64_t block = chunk.begin; block < chunk.end; ++block) {
                                   float values[GgufFormat::kMostElements];
                                   format.decode(blocks + block * format.bytes, values);
                                   Convert(DataType::kFloat32, values, type,
                                           y.raw() + block * format.elements * SizeOf(type), format.elements);
                                 }
                               });
  }
};

}  // namespace

Operators PackingOps() {
  static constexpr Operator kOperators[] = {
      Define<PackBits>("Pack", {.strided = 1, .halves = Halves::kAsDeclared}),
      Define<UnpackBits>("Unpack", {.inputs = 2, .strided = 1}),
      Define<DequantizePacked>("DequantizePacked"),
  };
  return kOperators;
}

}  // namespace ortolan
