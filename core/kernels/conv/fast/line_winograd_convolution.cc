// Winograd's method along one axis. A tile is four outputs that are a dilation apart. The filter is cut into pieces of
// up to five taps that are a stride apart, so that each is a plain convolution of some of the inputs. For 7 taps with a
// stride of 2:
//
//     tap       0 1 2 3 4 5 6
//     piece 0   x   x   x   x       F(4, 4) on the even inputs:  7 products for a tile, in place of 16
//     piece 1     x   x   x         F(4, 3) on the odd ones:     6 in place of 12
//
// Each point has one matrix product, whose depth goes through the channels of all the pieces that take the point. As in
// two dimensions, each tile is screened, and is computed directly if its inputs are too uneven or are not finite.

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/conv/fast/line_winograd_kernels.h"
#include "kernels/conv/fast/methods.h"
#include "kernels/conv/fast/winograd_screening.h"
#include "kernels/conv/fast/winograd_tiles.h"
#include "kernels/conv/window_geometry.h"
#include "kernels/gemm/operands.h"

namespace ortolan {
namespace {

using Transforms = LineWinogradKernels;
constexpr int64_t kTile = Transforms::kTile;
constexpr int kPoints = Transforms::kPoints;

bool Takes(int taps, int point) { return (Transforms::kPointsOf[taps] >> point & 1) != 0; }

// How a filter is cut. Along the last axis, pieces that start at neighbouring taps read neighbouring pixels, and so are
// joined into one with longer runs. That gives whole vectors even to a single channel, if its stride is large.
struct Pieces {
  struct Piece {
    int64_t across;  // The tap along the other axis.
    int64_t first;   // The first tap along the axis of the tiles.
    int64_t pixels;  // How many pieces were joined.
    int taps;
  };

  explicit Pieces(const FilterLayout& layout) {
    const auto [axis, kernel, stride, shortest] = layout.line;
    const int64_t phases = std::min(stride, kernel);
    for (int64_t across = 0; across < layout.taps / kernel; ++across) {
      for (int64_t phase = 0, end = 0; phase < phases; phase = end) {
        end = axis != Window::kAxes - 1 ? phase + 1 : phase < kernel % stride ? kernel % stride : phases;
        const int64_t taps = CeilDivide(kernel - phase, stride), parts = CeilDivide(taps, Transforms::kMostTaps);
        for (int64_t part = 0; part < parts; ++part) {
          const IndexRange own = PartOf(taps, parts, part);
          all.push_back({across, phase + own.begin * stride, end - phase, static_cast<int>(own.size())});
        }
      }
    }
    for (const Piece& piece : all) points |= Transforms::kPointsOf[piece.taps];
    for (int point = 0; point < kPoints; ++point) {
      starts[point + 1] = starts[point];
      for (const Piece& piece : all) starts[point + 1] += Takes(piece.taps, point) ? piece.pixels * layout.inputs : 0;
    }
  }

  IndexRange Rows(int point) const { return {starts[point], starts[point + 1]}; }
  int64_t depth() const { return starts[kPoints]; }

  std::vector<Piece> all;
  uint32_t points = 0;               // Those that any piece takes, as bits.
  int64_t starts[kPoints + 1] = {};  // Where each point's rows start in the transformed filter.
};

// The gains cover the longest run of a piece.
WinogradSections LineSections(const FilterLayout& layout) {
  return {layout, std::min(layout.line.stride, layout.line.kernel)};
}

// One convolution. A task transforms the inputs of some tiles, then multiplies and transforms back a panel at a time.
class LinePass {
 public:
  LinePass(const PackedFilter& filter, const ConvolutionProblem& problem)
      : layout_(filter.layout),
        sections_(LineSections(layout_)),
        pieces_(layout_),
        transforms_(Kernels<Transforms>(layout_.matrices.isa)),
        kernel_(layout_.matrices.kernel()),
        points_(PanelsOf(filter)),
        direct_(sections_.DirectPanels(filter.data)),
        gains_(sections_.Gains(filter.data)),
        problem_(problem),
        vertical_(layout_.line.axis == 1),
        along_(problem.window.axes[layout_.line.axis]),
        across_(problem.window.axes[vertical_ ? 2 : 1]),
        output_step_(along_.dilation * layout_.outputs * (vertical_ ? across_.output : 1)),
        tiling_(problem.window) {
    tiling_.axes[layout_.line.axis].output = TileCount(along_, kTile);
  }

  void Run(const Context& context) const {
    const PanelLayout& panels = points_.layout;
    const int64_t tiles = problem_.batch * Volume(tiling_, &WindowAxis::output), threads = context.threads();
    const int64_t row_stride = ScratchStride(pieces_.depth()), cache = CoreCaches().level2 / kFloatBytes;

    // A task's rows take a quarter of the level-2 cache, but must be enough to repay reading the weights. Weights that
    // do not stay in that cache are read again by each task, and get twice as many.
    const bool streams = panels.depth * panels.columns > cache / 2;
    const int64_t most_tiles = std::clamp(cache / (streams ? 2 : 4) / row_stride, kEnoughTiles, kMostTiles);
    const Blocks blocks = Divide(tiles, CeilDivide(tiles, most_tiles), threads, streams);
    const int64_t tile_blocks = blocks.tiles, panel_blocks = blocks.panels;
    const int64_t rows = CeilDivide(tiles, tile_blocks), sum_stride = ScratchStride(rows * panels.width + kMostLanes);

    const int64_t spare = kTile * layout_.taps * layout_.inputs;
    const Scratch<float> floats(context, rows * row_stride + kPoints * sum_stride + sections_.gains + spare,
                                context.threads());
    const Scratch<Transforms::Piece> runs(context, std::ssize(pieces_.all), context.threads());
    const double cycles = static_cast<double>(rows * panels.depth * CeilDivide(panels.panels, panel_blocks)) *
                          static_cast<double>(panels.width) / kernel_.vector_columns * kernel_.cycles_per_value;
    context.ParallelFor(tile_blocks * panel_blocks, cycles, [&](Chunk chunk) {
      float *patches = floats.data(chunk.thread), *sums = patches + rows * row_stride;
      float *zeros = sums + kPoints * sum_stride, *copies = zeros + sections_.gains;
      std::fill(zeros, copies, 0.0F);
      for (int64_t task = chunk.begin; task < chunk.end; ++task) {
        Compute({patches, row_stride, sums, sum_stride, zeros, copies, runs.data(chunk.thread)},
                PartOf(tiles, tile_blocks, task / panel_blocks),
                PartOf(panels.panels, panel_blocks, task % panel_blocks));
      }
    });
  }

 private:
  // Tiles are the rows of the products, so these are four and eight times the micro-kernel's six rows.
  static constexpr int64_t kEnoughTiles = 24, kMostTiles = 48;

  struct Workspace {
    float* patches;
    int64_t row_stride;
    float* sums;
    int64_t sum_stride;
    const float* zeros;
    float* copies;  // For runs that are partly padding, or for the windows of a tile.
    Transforms::Piece* runs;
  };

  struct Blocks {
    int64_t tiles, panels;
  };

  // The numbers of blocks with which the busiest thread finishes first. Each block of panels transforms its tiles
  // again, and each block of tiles reads its weights again.
  Blocks Divide(int64_t tiles, int64_t fewest_blocks, int64_t threads, bool streams) const {
    // In multiply-adds for each row of the weights.
    constexpr double kTransformCost = 0.4;
    const int64_t rows_per_load = streams ? 4 : 2, vectors = points_.layout.width / kernel_.vector_columns;
    Blocks best = {};
    double least = INFINITY;
    for (int64_t panel_blocks = 1; panel_blocks <= std::min(points_.layout.panels, threads); ++panel_blocks) {
      const int64_t rounds = CeilDivide(fewest_blocks * panel_blocks, threads);
      const int64_t tile_blocks = std::min(tiles, rounds * threads / panel_blocks),
                    rows = CeilDivide(tiles, tile_blocks);
      const int64_t products = (rows + rows_per_load) * CeilDivide(points_.layout.panels, panel_blocks) * vectors;
      const double cost =
          static_cast<double>(rounds) * (static_cast<double>(products) + kTransformCost * static_cast<double>(rows));
      if (cost >= least) continue;
      best = {tile_blocks, panel_blocks};
      least = cost;
    }
    return best;
  }

  // A tile's first output.
  struct Place {
    const float* plane;  // The image's slice, or null if that is padding.
    int64_t along, across;
  };

  void Compute(const Workspace& workspace, IndexRange tiles, IndexRange panels) const {
    const IndexRange columns = {points_.layout.Columns(panels.begin).begin, points_.layout.Columns(panels.end - 1).end};
    Transforms::Tile all[kMostTiles], passed[kMostTiles];
    int64_t count = 0;
    ForEachTileOf(tiling_, tiles, [&](int64_t index, const OutputLine& line, int64_t column) {
      const auto& [depth, height, width] = problem_.window.axes;
      const auto [first, outputs] = TileOutputs(along_, kTile, vertical_ ? line.height : column);
      const int64_t z = Position(depth, line.depth, 0), y = vertical_ ? first : line.height,
                    x = vertical_ ? column : first;
      Place place = {nullptr, first, vertical_ ? x : y};
      if (IsOnImage(depth, z) && height.input > 0 && width.input > 0) {
        place.plane = problem_.x + (line.image * depth.input + z) * height.input * width.input * layout_.inputs;
      }
      const int64_t pixel = ((line.image * depth.output + line.depth) * height.output + y) * width.output + x;
      const Transforms::Tile tile = all[index] = {pixel * layout_.outputs, outputs};
      PointAtRuns(workspace, place);
      if (transforms_.patch(workspace.runs, std::ssize(pieces_.all), gains_, tile.count,
                            workspace.patches + count * workspace.row_stride, pieces_.starts)) {
        passed[count++] = tile;
      } else {
        ComputeDirectly(workspace, place, tile, panels);
      }
    });

    for (int64_t panel = panels.begin; panel < panels.end && count > 0; ++panel) {
      Multiply(workspace, count, panel, panel + 1 < panels.end ? panel + 1 : panels.begin);
      const IndexRange own = points_.layout.Columns(panel);
      transforms_.outputs({workspace.sums, workspace.sum_stride, own.size(), pieces_.points, passed, count,
                           problem_.y + own.begin, output_step_, problem_.epilogue.At(own.begin, own.begin)});
    }

    // Tiles that continue each other are finished together.
    for (int64_t index = 0; index < tiles.size();) {
      Transforms::Tile run = all[index];
      for (++index; index < tiles.size() && all[index].offset == run.offset + run.count * output_step_; ++index)
        run.count += all[index].count;
      const int64_t at = run.offset + columns.begin;
      FinishEpilogue(problem_.epilogue.At(at, columns.begin), problem_.y + at, run.count, columns.size(), output_step_,
                     layout_.matrices.isa);
    }
  }

  // The line of the image that a tap along the other axis reads, or null for padding.
  const float* LineAt(const Place& place, int64_t tap) const {
    const int64_t position = Position(across_, place.across, tap);
    if (place.plane == nullptr || !IsOnImage(across_, position)) return nullptr;
    return place.plane + position * (vertical_ ? 1 : along_.input) * layout_.inputs;
  }

  int64_t PixelStep() const { return (vertical_ ? across_.input : 1) * layout_.inputs; }

  void PointAtRuns(const Workspace& workspace, const Place& place) const {
    const int64_t inputs = layout_.inputs, pixel_step = PixelStep(), step = along_.stride * along_.dilation;
    float* copy = workspace.copies;
    Transforms::Piece* next = workspace.runs;
    for (const Pieces::Piece& piece : pieces_.all) {
      Transforms::Piece& runs = *next++;
      runs.length = piece.pixels * inputs;
      runs.taps = piece.taps;
      const float* line = LineAt(place, piece.across);
      const int64_t first = Position(along_, place.along, piece.first), count = piece.taps + kTile - 1;
      if (line != nullptr && first >= 0 && first + (count - 1) * step + piece.pixels <= along_.input) {
        for (int64_t i = 0; i < count; ++i) runs.runs[i] = line + (first + i * step) * pixel_step;
        continue;
      }
      for (int64_t i = 0, at = first; i < count; ++i, at += step) {
        const IndexRange inside = Within({at, at + piece.pixels}, {0, along_.input});
        if (line == nullptr || inside.size() == 0) {
          runs.runs[i] = workspace.zeros;
        } else if (inside.size() == piece.pixels) {
          runs.runs[i] = line + at * pixel_step;
        } else {
          runs.runs[i] = copy;
          std::fill_n(copy, runs.length, 0.0F);
          std::copy_n(line + inside.begin * pixel_step, inside.size() * inputs, copy + (inside.begin - at) * inputs);
          copy += runs.length;
        }
      }
    }
  }

  void Multiply(const Workspace& workspace, int64_t rows, int64_t panel, int64_t next_panel) const {
    const int64_t columns = points_.layout.Stride(panel);
    for (int point = 0; point < kPoints; ++point) {
      const IndexRange own = pieces_.Rows(point);
      if (own.size() == 0) continue;
      const bool last = own.end == pieces_.depth();
      const IndexRange next = last ? pieces_.Rows(0) : Within({own.end, own.end + own.size()}, {0, pieces_.depth()});
      kernel_.multiply({.rows = rows,
                        .columns = columns,
                        .depth = own.size(),
                        .a = {workspace.patches + own.begin, workspace.row_stride * kFloatBytes},
                        .b = {points_.layout.Row<const void>(points_.data, 0, panel, own.begin), columns},
                        .c = workspace.sums + point * workspace.sum_stride,
                        .c_stride = columns,
                        .prefetch = points_.Rows(0, last ? next_panel : panel, next)});
    }
  }

  void ComputeDirectly(const Workspace& workspace, const Place& place, Transforms::Tile tile, IndexRange panels) const {
    const int64_t inputs = layout_.inputs, depth = layout_.taps * inputs;
    std::fill_n(workspace.copies, tile.count * depth, 0.0F);
    for (int64_t output = 0; output < tile.count; ++output) {
      const int64_t own = place.along + output * along_.dilation;
      const IndexRange taps = TapsOn(along_, own, {0, along_.input});
      const int64_t together = vertical_ || along_.dilation > 1 ? 1 : taps.size();
      for (int64_t across = 0; across < across_.kernel; ++across) {
        const float* line = LineAt(place, across);
        for (int64_t tap = taps.begin; line != nullptr && tap < taps.end; tap += together) {
          const int64_t number = vertical_ ? tap * across_.kernel + across : across * along_.kernel + tap;
          std::copy_n(line + Position(along_, own, tap) * PixelStep(), together * inputs,
                      workspace.copies + output * depth + number * inputs);
        }
      }
    }
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      const IndexRange columns = direct_.layout.Columns(panel);
      const int64_t at = tile.offset + columns.begin;
      kernel_.multiply({tile.count, columns.size(), depth, LeftBlock{workspace.copies, depth * kFloatBytes},
                        RightBlock{direct_.layout.Row<const void>(direct_.data, 0, panel, 0), columns.size()},
                        problem_.y + at, output_step_, problem_.epilogue.At(at, columns.begin)});
    }
  }

  const FilterLayout& layout_;
  WinogradSections sections_;
  Pieces pieces_;
  const Transforms& transforms_;
  const MicroKernel& kernel_;
  Panels points_, direct_;
  const float* gains_;
  const ConvolutionProblem& problem_;
  bool vertical_;
  const WindowAxis &along_, &across_;
  int64_t output_step_;  // From one output of a tile to the next, in floats.
  Window tiling_;        // Its outputs are tiles.
};

// What a tap gives to the transformed filter at a point: the point to the power of the tap's place, over the product of
// the point's distances from the others. Up to three taps leave out 1 and -1, and a single one is the middle of three.
double ShareOf(int taps, int tap, int point) {
  if (point == Transforms::kInfinity) return tap == taps - 1 ? 1 : 0;
  const double value = Transforms::kValues[point];
  double share = std::pow(value, taps == 1 ? 1 : tap);
  for (int other = 0; other < (taps > 3 ? kPoints : Transforms::kInfinity); ++other) {
    if (other != point && other != Transforms::kInfinity) share /= value - Transforms::kValues[other];
  }
  return share;
}

void PackPiece(const Context& context, const FilterPiece& given, const FilterLayout& layout, const Pieces::Piece& piece,
               const int64_t (&rows)[kPoints], std::byte* to) {
  constexpr int64_t kRows = 64;
  const auto [axis, kernel, stride, shortest] = layout.line;
  const PanelLayout& panels = layout.matrices.panels;
  const int64_t tap_step = axis == 1 ? layout.taps / kernel : 1, across_step = axis == 1 ? 1 : kernel;
  double shares[kPoints][Transforms::kMostTaps] = {};
  for (int point = 0; point < kPoints; ++point) {
    for (int tap = 0; tap < piece.taps; ++tap) shares[point][tap] = ShareOf(piece.taps, tap, point);
  }
  const int64_t inputs = given.inputs.size();
  ForEachBlock(context, given, panels, piece.pixels * inputs, kRows, [&](const FilterBlock& block, IndexRange run) {
    const int64_t columns = block.weights.columns;
    double taps[Transforms::kMostTaps][kMostPanelColumns] = {};
    for (int64_t at = run.begin; at < run.end; ++at) {
      const int64_t pixel = at / inputs, input = at % inputs, row = pixel * layout.inputs + given.inputs.begin + input;
      const float* weights =
          block.weights.data + input * layout.taps + piece.across * across_step + (piece.first + pixel) * tap_step;
      for (int64_t column = 0; column < columns; ++column) {
        for (int tap = 0; tap < piece.taps; ++tap) {
          taps[tap][column] = weights[column * given.depth() + tap * stride * tap_step];
        }
      }
      for (int point = 0; point < kPoints; ++point) {
        if (!Takes(piece.taps, point)) continue;
        const auto [s0, s1, s2, s3, s4] = shares[point];
        float values[kMostPanelColumns];
        for (int i = 0; i < kMostPanelColumns; ++i) {
          values[i] = static_cast<float>(s0 * taps[0][i] + s1 * taps[1][i] + s2 * taps[2][i] + s3 * taps[3][i] +
                                         s4 * taps[4][i]);
        }
        std::copy_n(values, columns, panels.Row<float>(to, 0, block.panel, rows[point] + row) + block.place);
      }
    }
  });
}

void PackLineWinograd(const Context& context, const Filter& filter, const FilterLayout& layout, std::byte* to) {
  const Pieces pieces(layout);
  filter.ForEachPiece([&](const FilterPiece& given) {
    int64_t rows[kPoints];
    std::copy_n(pieces.starts, kPoints, rows);
    for (const Pieces::Piece& piece : pieces.all) {
      PackPiece(context, given, layout, piece, rows, to);
      for (int point = 0; point < kPoints; ++point)
        rows[point] += Takes(piece.taps, point) ? piece.pixels * filter.inputs : 0;
    }
  });
  PackPadding(layout.matrices, to);
  const WinogradSections sections = LineSections(layout);
  kDirectConvolution.pack(context, filter, sections.direct, to + sections.direct_at);
  sections.PackGains(filter, to);
}

void RunLineWinograd(const Context& context, const PackedFilter& filter, const ConvolutionProblem& problem) {
  const FilterLayout& layout = filter.layout;
  if (problem.window.axes[layout.line.axis].output >= layout.line.shortest)
    return LinePass(filter, problem).Run(context);
  const WinogradSections sections = LineSections(layout);
  kDirectConvolution.run(context, {sections.direct, filter.data + sections.direct_at}, problem);
}

}  // namespace

constinit const ConvolutionMethod kLineWinogradConvolution = {
    [](const FilterLayout& layout) { return LineSections(layout).end; }, PackLineWinograd, RunLineWinograd};

std::optional<Candidate> LineWinogradCandidate(const Filter& filter, const Window& window, int axis, Isa isa,
                                               FilterPrecision precision) {
  constexpr int64_t kLargestSetting = 1 << 12, kDeepest = 1 << 13;
  const WindowAxis &along = window.axes[axis], &across = window.axes[Window::kAxes - axis];
  // A causal layer's outputs must not depend on later inputs, even in their last bits.
  const bool causal = along.pad_before > 0 && along.pad_after == 0 && along.stride == 1;
  if (filter.groups != 1 || filter.inputs == 0 || filter.outputs == 0 || filter.inputs * filter.taps > kDeepest ||
      window.axes[0].kernel != 1 || along.kernel <= along.stride || along.dilation > kLargestSetting ||
      (along.stride > 1 && along.dilation > 1) || causal) {
    return std::nullopt;
  }
  FilterLayout layout = {FilterLayout::kLineWinograd, 1, filter.outputs, filter.inputs, filter.taps};
  layout.line = {axis, along.kernel, along.stride, 0};
  const Pieces pieces(layout);
  layout.matrices = MatrixLayout(pieces.depth(), filter.outputs, Storage::kFloat32, isa);

  // An image needs so many tiles to hide the fetching of the larger weights from beyond the level-2 cache.
  constexpr int64_t kFewestTiles = 8, kManyTiles = 64, kUnknownLines = 16;
  const int64_t lines = std::min(kManyTiles, across.output > 0 ? across.output : kUnknownLines);
  layout.line.shortest = kTile * std::max(along.dilation, CeilDivide(kFewestTiles, lines));
  if (along.output > 0 && along.output < layout.line.shortest) return std::nullopt;
  // The weights may take 2 MiB more, or 12 where they do much work. A stride suggests a long signal.
  const bool busy = along.output > 0 ? along.output >= kManyTiles * kTile / lines : along.stride > 1 && lines == 1;
  const int64_t allowance = precision.narrow ? 1 << 16 : busy ? 3 << 20 : 1 << 19;
  if (pieces.depth() > allowance / filter.outputs) return std::nullopt;

  // For a tile: its own bookkeeping, the products and their output transform, and each piece's input transform.
  const int64_t lanes = LanesOf(isa), vectors = CeilDivide(filter.outputs, lanes);
  double cycles = 80 + static_cast<double>(pieces.depth() + 60) * CyclesPerRow(vectors);
  for (const Pieces::Piece& piece : pieces.all) {
    // Without AVX-512, a partial vector takes several times as long to store.
    const int64_t length = piece.pixels * filter.inputs, partial = Has(isa, Isa::kAvx512) ? 1 : 6;
    const int64_t steps = length / lanes + (length % lanes != 0 ? partial : 0);
    cycles += static_cast<double>(25 + 4 * (piece.taps + kTile - 1) * steps);
  }
  if (along.output > 0) {
    cycles *= static_cast<double>(TileCount(along, kTile) * kTile) / static_cast<double>(along.output);
  }
  return Candidate{layout, cycles / kTile};
}

}  // namespace ortolan
