#include <algorithm>
#include <numeric>

#include "ops/attention/heads.h"
#include "ops/attention/rotary.h"
#include "ops/common/family.h"
#include "ops/math/combine.h"
#include "ops/nn/images.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// The operator of com.microsoft has its inputs in another order, can do without num_heads, and also takes tables as
// wide as half a head where only part of the head is rotated.
struct RotaryEmbedding {
  int64_t heads, rotated;
  bool interleaved, takes_wide_tables;
  size_t cosines, sines, positions;

  RotaryEmbedding(const Attributes& attributes, bool microsoft)
      : heads(HeadCount(attributes, "num_heads", false)),
        rotated(attributes.Int("rotary_embedding_dim", 0)),
        interleaved(attributes.Flag("interleaved")),
        takes_wide_tables(microsoft),
        cosines(microsoft ? 2 : 1),
        sines(cosines + 1),
        positions(microsoft ? 1 : 3) {
    Require(rotated >= 0 && rotated % 2 == 0, "rotary_embedding_dim must be even and not negative, got {}", rotated);
    if (microsoft && rotated == 0) heads = 0;
  }

  // Where no attribute counts the heads, each is as wide as the tables of angles can rotate.
  int64_t Heads(int64_t width, int64_t pairs) const {
    return heads > 0 || rotated > 0 || pairs == 0 ? heads : std::max<int64_t>(width / pairs / 2, 1);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Require(CommonFloatType(io, 0, 0) != DataType::kFloat64, "does not take float64");
    CommonFloatType(io, cosines, sines);
    const Dims &input = io.Shape(0), &angles = io.Shape(cosines, io.Has(positions) ? 2 : 3);
    RequireShape(io, sines, "sin_cache", angles);
    const int64_t count = input.size() == 3 ? Heads(io.Known(input[2]), io.Known(angles.back())) : 0;
    const Dims x = HeadsShape(input, "the input", count);
    const Dim width = rotated > 0 ? Dim(rotated) : x[3];
    Require(MayBeAtLeast(x[3], width), "rotary_embedding_dim is {}, but a head has only {} elements", rotated, x[3]);
    Require(MayEqual(angles.back() * 2, width) || (takes_wide_tables && MayEqual(angles.back() * 2, x[3])),
            "cos_cache {} needs a column for each pair of {} elements", angles, width);
    const Dims tokens = io.Has(positions) ? io.Shape(positions) : Dims{angles[0], angles[1]};
    const bool counts_on = tokens.size() < 2 && MayEqual(Product(tokens), 1);
    Require(counts_on || (tokens.size() == 2 && MayBroadcastTo(tokens, {x[0], x[2]})),
            "needs angles for {} sequences of {} tokens, but has them for {}", x[0], x[2], tokens);
    Require(!io.Has(positions) || IsInteger(io.Type(positions)), "position_ids must be integers");
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Rotation rotation{rotated > 0 ? rotated / 2 : call.In(cosines).dim(-1), interleaved, call.In(cosines),
                      call.In(sines)};
    const Tensor x = SplitHeads(call.In(0), Heads(call.In(0).dim(-1), rotation.pairs));
    Tensor places;
    if (call.Has(positions)) {
      places = Converted(context, call.In(positions), DataType::kInt64);
      if (places.rank() < 2) places = PositionsFrom(context, places.values<int64_t>(), x.dim(2));
    }
    for (Tensor* angles : {&rotation.cosines, &rotation.sines}) {
      *angles = places ? AnglesAt(context, WithRowsOf(*angles, rotation.pairs), places) : WithNewAxis(*angles, 1);
    }
    const Tensor y = Rotate(context, x, rotation);
    call.Set(0, call.In(0).rank() == 3 ? PackHeads(y) : y);
  }
};

// The rotary embedding of Qwen's vision-language models. A token has a position in each of time, height and width, and
// each pair of elements takes its angle from one of the three.
struct MultimodalRotaryEmbedding {
  enum Input : uint8_t { kX, kPositions, kCosines, kSines };
  static constexpr int64_t kAxes = 3;

  int64_t heads, rotated;
  bool interleaved, alternates;
  float scale;
  std::vector<int64_t> sections;  // How many pairs follow each axis.

  explicit MultimodalRotaryEmbedding(const Attributes& attributes)
      : heads(HeadCount(attributes, "num_heads", false)),
        rotated(attributes.Int("rotary_embedding_dim", 0)),
        interleaved(attributes.Flag("interleaved")),
        alternates(attributes.Flag("mrope_layout")),
        scale(attributes.Float("scale", 1)),
        sections(attributes.Ints("mrope_section")) {
    Require(sections.size() == kAxes && std::ranges::min(sections) >= 0 && std::ranges::max(sections) <= INT32_MAX,
            "mrope_section must hold three counts, got {}", sections);
    Require(attributes.Int("mrope_layout", 0) == (alternates ? 1 : 0), "mrope_layout must be 0 or 1");
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(kX);
    Require(CommonFloatType(io, kX, kX) != DataType::kFloat64, "does not take float64");
    const Dims x = HeadsShape(io.Shape(kX), "the input", heads);
    const int64_t pairs = std::reduce(sections.begin(), sections.end());
    const Dim width = rotated != 0 ? Dim(rotated) : x[3];
    Require(MayEqual(width, pairs * 2), "mrope_section {} must add up to half of the {} rotated elements", sections,
            width);
    CheckAngleTables(io, kCosines, x[3]);
    RequireShape(io, kCosines, "cos_cache", {io.Shape(kCosines)[0], pairs});
    RequireShape(io, kPositions, "position_ids", {kAxes, x[0], x[2]});
    Require(IsInteger(io.Type(kPositions)), "position_ids must be integers");
  }

  // The axes take consecutive pairs, or else take turns until the sections of height and width are used up.
  Tensor Angles(const Context& context, const Tensor& table, const Tensor& positions) const {
    const auto along = [&](int64_t axis) {
      return Converted(context, AnglesAt(context, table, Selected(positions, 0, axis)), DataType::kFloat32);
    };
    Tensor angles = along(0);
    for (int64_t axis = 1, end = sections[0]; axis < kAxes; end += sections[axis++]) {
      const int64_t first = alternates ? axis : end, step = alternates ? kAxes : 1;
      const int64_t count = std::min(sections[axis], (table.dim(1) - first + step - 1) / step);
      const Tensor own = along(axis);
      if (count > 0) Copy(context, own.Sliced(3, first, count, step), angles.Sliced(3, first, count, step));
    }
    if (scale != 1) CombineInto(context, ScalarOp::kMultiply, angles, Tensor::Scalar(scale), angles);
    return angles;
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    const Tensor positions = Converted(context, call.In(kPositions), DataType::kInt64);
    const Rotation rotation{call.In(kCosines).dim(1), interleaved, Angles(context, call.In(kCosines), positions),
                            Angles(context, call.In(kSines), positions)};
    const Tensor y = Rotate(context, SplitHeads(call.In(kX), heads), rotation);
    call.Set(0, call.In(kX).rank() == 3 ? PackHeads(y) : y);
  }
};

}  // namespace

Operators RotaryOps() {
  static constexpr Operator kOperators[] = {
      Define<RotaryEmbedding, false>("RotaryEmbedding", {.inputs = {3, 4}, .strided = 1, .narrow = 0b110}),
      Define<RotaryEmbedding, true>("com.microsoft:RotaryEmbedding", {.inputs = 4, .strided = 1, .narrow = 0b1100}),
      Define<MultimodalRotaryEmbedding>("com.microsoft:MRotaryEmbedding",
                                        {.inputs = 4, .strided = 1, .narrow = 0b1100}),
  };
  return kOperators;
}

}  // namespace ortolan
