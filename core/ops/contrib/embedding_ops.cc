// Operators of com.microsoft that turn ids into vectors.

#include <algorithm>

#include "ops/common/family.h"
#include "ops/contrib/formulas.h"
#include "ops/math/elementwise.h"
#include "ops/quantize/gguf_formats.h"

namespace ortolan {
namespace contrib {
namespace {

// EmbedLayerNormalization with 8-bit tables. Only the rows that are looked up are dequantised, so the tables stay
// small.
bool LowerQuantizedEmbedding(Patch& patch) {
  enum Input : uint8_t { kIds, kSegmentIds, kWords, kPositions, kSegments, kGamma, kBeta, kMask };
  // The five tensors from kWords on have their scales six inputs later, and their zero points five after those.
  const auto dequantized = [&](Wire levels, Input input) {
    return patch.Op("DequantizeLinear", {levels, patch.In(input + 6), patch.In(input + 11)});
  };
  const auto rows = [&](Input table, Wire ids) {
    RequireRank(patch.In(table), 2, "an embedding table", "a matrix");
    return dequantized(patch.Op("Gather", {patch.In(table), ids}), table);
  };
  const Wire ids = patch.In(kIds);
  RequireRank(ids, 2, "input_ids", "[batch, length]");
  const Wire positions = patch.Op("Range", {patch.Int(0), Reshape(SizesOf(ids, 1), {}), patch.Int(1)});
  Wire sum = rows(kWords, ids) + rows(kPositions, positions);
  if (patch.Optional(kSegmentIds)) sum = sum + rows(kSegments, patch.In(kSegmentIds));
  const Wire y =
      patch.Op("LayerNormalization", {sum, dequantized(patch.In(kGamma), kGamma), dequantized(patch.In(kBeta), kBeta)},
               {{"epsilon", patch.attributes().Float("epsilon", 1e-12F)}});

  const Wire mask = patch.Optional(kMask) ? patch.In(kMask) : ids * 0;
  const Wire ones = CastTo(patch.Op("Equal", {mask, patch.Scalar(1, mask)}), DataType::kInt32);
  return patch.Replace({y, patch.Op("ReduceSum", {ones, patch.Ints({1})}, {{"keepdims", 0}})});
}

// A vector for each word: a convolution over the embeddings of its characters, Tanh, and the maximum over the word.
// A word is padded with the character 0, and one that starts with it gives zeros.
bool LowerWordConvEmbedding(Patch& patch) {
  const Wire words = patch.In(0), filters = patch.In(1), zero = patch.Int(0), one = patch.Int(1);
  RequireRank(words, 2, "Sequence", "[words, characters]");
  RequireRank(filters, 4, "W", "[outputs, 1, window, features]");
  const Wire characters = Unsqueeze(patch.Op("Gather", {patch.In(3), words}), 1);
  const Wire windows = patch.Op("Squeeze", {patch.Op("Conv", {characters, filters, patch.In(2)}), patch.Ints({3})});

  const Wire is_character = patch.Op("Greater", {words, patch.Scalar(0, words)});
  const Wire lengths = patch.Op("ReduceSum", {CastTo(is_character, DataType::kInt64), patch.Ints({1})});
  const Wire last_start = patch.Op("Max", {lengths - SizesOf(filters, 2, 3), zero});
  const Wire starts = patch.Op("Range", {zero, Reshape(SizesOf(windows, 2), {}), one});
  const Wire is_inside = Unsqueeze(patch.Op("LessOrEqual", {starts, last_start}), 1);
  const Wire values = patch.Op("Where", {is_inside, patch.Op("Tanh", {windows}), patch.Scalar(-1, filters)});
  const Wire pooled = patch.Op("ReduceMax", {values, patch.Ints({2})}, {{"keepdims", 0}});
  const Wire is_word = patch.Op("Gather", {is_character, patch.Ints({0})}, {{"axis", 1}});
  return patch.Replace(patch.Op("Where", {is_word, pooled, patch.Scalar(0, filters)}));
}

// Gathers rows from a table in one of GGUF's formats. An index outside the table selects row 0.
class GatherPacked {
 public:
  explicit GatherPacked(const Attributes& attributes)
      : format_(FindGgufFormat(attributes.Int("packed_type"))),
        width_(attributes.Int("K")),
        type_(Floats(attributes.Type("output_dtype", DataType::kBfloat16))) {
    Require(width_ > 0 && width_ % format_.elements == 0, "K must be a positive multiple of {}, got {}",
            format_.elements, width_);
  }

  static constexpr std::string_view kMakes = "Cast Concat Gather Less Max Reshape Shape Where gguf:Decode";
  // The Python package brings the operator that decodes the formats with codebooks.
  static bool Lower(Patch& patch) {
    const GatherPacked op(patch.attributes());
    if (op.format_.decode != nullptr) return false;
    const Wire table = patch.In(0), indices = CastTo(patch.In(1), DataType::kInt64), zero = patch.Int(0);
    const Wire below = patch.Op("Less", {indices, Reshape(SizesOf(table, 0, 1), {})});
    const Wire rows = patch.Op("Gather", {table, patch.Op("Where", {below, patch.Op("Max", {indices, zero}), zero})});
    const Wire values = patch.Op("gguf:Decode", {Reshape(rows, {-1})}, {{"format", std::string(op.format_.name)}});
    const Wire shape = patch.Op("Concat", {SizesOf(indices, 0), patch.Ints({op.width_})}, {{"axis", 0}});
    return patch.Replace(CastTo(patch.Op("Reshape", {values, shape}, {{"allowzero", 1}}), op.type_));
  }

  void Infer(Shapes& io) const {
    io.Out(0).type = type_;
    const Dim row_bytes = Dim(width_ / format_.elements) * format_.bytes;
    const Dims& table = io.Shape(0, 2);
    Require(io.Type(0) == DataType::kUint8 && MayBeAtLeast(table[0], 1) && MayEqual(table[1], row_bytes),
            "the table must have rows of {} bytes, got {}", row_bytes, io.In(0));
    Integers(io.Type(1));
    Dims shape = io.Shape(1);
    shape.push_back(width_);
    io.Out(0).shape = shape;
  }

  void Run(Call& call) const {
    const Tensor& table = call.In(0);
    const std::vector<int64_t> indices = ToIntegers(call.In(1));
    Tensor y = call.Out(0);
    const int64_t blocks = width_ / format_.elements;
    call.context().ParallelFor(
        std::ssize(indices) * blocks, 5.0 * static_cast<double>(format_.elements), [&](Chunk chunk) {
          for (int64_t block = chunk.begin; block < chunk.end; ++block) {
            const int64_t index = indices[block / blocks], row = index >= 0 && index < table.dim(0) ? index : 0;
            float values[GgufFormat::kMostElements];
            format_.decode(table.data<uint8_t>() + (row * blocks + block % blocks) * format_.bytes, values);
            Convert(DataType::kFloat32, values, type_, y.raw() + block * format_.elements * SizeOf(type_),
                    format_.elements);
          }
        });
  }

 private:
  const GgufFormat& format_;
  int64_t width_;
  DataType type_;
};

}  // namespace
}  // namespace contrib

Operators EmbeddingOps() {
  static constexpr Operator kOperators[] = {
      Define<contrib::GatherPacked>("com.microsoft:GatherPacked", {.inputs = 2}),
      Decompose("com.microsoft:QEmbedLayerNormalization", contrib::LowerQuantizedEmbedding,
                "Add Cast CastLike DequantizeLinear Equal Gather LayerNormalization Mul Range ReduceSum Reshape Shape"),
      Decompose("com.microsoft:WordConvEmbedding", contrib::LowerWordConvEmbedding,
                "Cast CastLike Conv Gather Greater LessOrEqual Max Range ReduceMax ReduceSum Reshape Shape Squeeze Sub "
                "Tanh Unsqueeze Where"),
  };
  return kOperators;
}

}  // namespace ortolan
