#include "ops/attention/heads.h"
#include "ops/attention/rotary.h"
#include "ops/common/family.h"
#include "ops/nn/images.h"
#include "ops/shape/layout.h"

namespace ortolan {
namespace {

// Microsoft's differs in the order of its inputs, and in what it lets a model leave unsaid.
struct RotaryEmbedding {
  int64_t heads, turned;
  bool interleaved;
  size_t cosines, sines, positions;

  RotaryEmbedding(const Attributes& attributes, bool microsoft)
      : heads(HeadCount(attributes, "num_heads", false)),
        turned(attributes.Int("rotary_embedding_dim", 0)),
        interleaved(attributes.Flag("interleaved")),
        cosines(microsoft ? 2 : 1),
        sines(cosines + 1),
        positions(microsoft ? 1 : 3) {
    Require(turned >= 0 && turned % 2 == 0, "rotary_embedding_dim must be even and not negative, got {}", turned);
    if (microsoft && turned == 0) heads = 0;
  }

  // Where no attribute counts the heads, each is as wide as the angles reach.
  int64_t Heads(int64_t width, int64_t pairs) const {
    return heads > 0 || turned > 0 || pairs == 0 ? heads : std::max<int64_t>(width / pairs / 2, 1);
  }

  void Infer(Shapes& io) const {
    io.Out(0) = io.In(0);
    Require(CommonFloatType(io, 0, 0) != DataType::kFloat64, "does not take float64");
    CommonFloatType(io, cosines, sines);
    const Dims &input = io.Shape(0), &angles = io.Shape(cosines, io.Has(positions) ? 2 : 3);
    RequireShape(io, sines, "sin_cache", angles);
    const int64_t count = input.size() == 3 ? Heads(io.Known(input[2]), io.Known(angles.back())) : 0;
    const Dims x = HeadsShape(input, "the input", count);
    const Dim width = turned > 0 ? Dim(turned) : x[3];
    Require(MayBeAtLeast(x[3], width), "rotary_embedding_dim is {}, but a head has only {} elements", turned, x[3]);
    Require(MayEqual(angles.back() * 2, width), "cos_cache {} needs a column for each pair of {} elements", angles,
            width);
    const Dims tokens = io.Has(positions) ? io.Shape(positions) : Dims{angles[0], angles[1]};
    const bool counts_on = tokens.size() < 2 && MayEqual(Product(tokens), 1);
    Require(counts_on || (tokens.size() == 2 && MayBroadcastTo(tokens, {x[0], x[2]})),
            "needs angles for {} sequences of {} tokens, but has them for {}", x[0], x[2], tokens);
    Require(!io.Has(positions) || IsInteger(io.Type(positions)), "position_ids must be integers");
  }

  void Run(Call& call) const {
    const Context& context = call.context();
    Rotation rotation{call.In(cosines).dim(-1), interleaved, call.In(cosines), call.In(sines)};
    const Tensor x = SplitHeads(call.In(0), Heads(call.In(0).dim(-1), rotation.pairs));
    Tensor places;
    if (call.Has(positions)) {
      places = Converted(context, call.In(positions), DataType::kInt64);
      if (places.rank() < 2) places = PositionsFrom(context, places.values<int64_t>(), x.dim(2));
    }
    for (Tensor* angles : {&rotation.cosines, &rotation.sines}) {
      *angles = places ? AnglesAt(context, *angles, places) : WithNewAxis(*angles, 1);
    }
    const Tensor y = Rotate(context, x, rotation);
    call.Set(0, call.In(0).rank() == 3 ? PackHeads(y) : y);
  }
};

}  // namespace

Operators RotaryOps() {
  static constexpr Operator kOperators[] = {
      Define<RotaryEmbedding, false>("RotaryEmbedding", {.inputs = {3, 4}, .strided = 1, .narrow = 0b110}),
      Define<RotaryEmbedding, true>("com.microsoft:RotaryEmbedding", {.inputs = 4, .strided = 1, .narrow = 0b1100}),
  };
  return kOperators;
}

}  // namespace ortolan
