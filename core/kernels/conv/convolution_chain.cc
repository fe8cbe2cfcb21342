#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/conv/convolution.h"
#include "kernels/conv/convolution_method.h"
#include "kernels/conv/window_geometry.h"

namespace ortolan {
namespace {

using Steps = std::span<const ConvolutionStep>;

int64_t OutputSize(const ConvolutionStep& step) {
  return CheckedMultiply(Volume(step.window, &WindowAxis::output), step.filter->layout.output_channels());
}

// Steps that run together on strips of an image. A strip is some slices, usually lines, along the image's outermost
// axis. For each strip of the last output, a step computes only the slices that the next step needs and does not have
// yet. With a 1 by 1 step, a padded 3 by 3 one, and strips of 4 lines:
//
//     strip                    0       1       2
//     the 3 by 3 step makes    0-3     4-7     8-11
//     and so it reads          0-4     3-8     7-12
//     the 1 by 1 step makes    0-4     5-8     9-12    and keeps the other two lines from the strip before
class Strips {
 public:
  // Takes as many of the first steps as gain from it, which may be only one. Their weights get a quarter of the
  // level-2 cache, and the strips a half.
  Strips(Steps steps, int64_t batch, int threads) : batch_(batch) {
    const int64_t cache = CoreCaches().level2 / kFloatBytes;
    while (axis_ + 1 < Window::kAxes && std::ranges::all_of(steps, [&](const auto& step) { return IsFlat(step); })) {
      ++axis_;
    }
    // Each thread needs all the weights in its cache, and recomputes the overlap where its share of slices starts.
    int64_t weights = 0;
    for (const ConvolutionStep& step : steps) {
      weights += step.filter->layout.size();
      const WindowAxis& axis = step.window.axes[axis_];
      const bool suits = WorksInStrips(step.filter->layout, axis_) && weights <= cache / 4 && OutputSize(step) > 0 &&
                         axis.input > 0 && batch * axis.output >= kFewestSlicesPerThread * threads;
      if (!suits) break;
      layers_.push_back({&step, WithoutOverflow(step.window), OutputSize(step) / axis.output});
      if (PlaceBuffers(1) > cache / 2) {
        layers_.pop_back();
        break;
      }
      // An image that fits the threads' caches is stored whole.
      if (CheckedMultiply(batch, OutputSize(step)) / threads <= cache / 4) break;
    }
    // The image after the last step is stored whole, so the steps end at the smallest image.
    if (layers_.size() < steps.size()) {
      const auto smallest = std::ranges::min_element(layers_.rbegin(), layers_.rend(), {},
                                                     [](const Layer& layer) { return OutputSize(*layer.step); });
      layers_.erase(smallest.base(), layers_.end());
    }
    if (layers_.size() < 2) return;

    // Strips are as high as the cache allows, while each thread gets at least four.
    const int64_t most = std::min(Slices(), CeilDivide(batch * Slices(), int64_t{threads} * 4));
    while (2 * height_ <= most && PlaceBuffers(2 * height_) <= cache / 2) height_ *= 2;
    buffer_size_ = PlaceBuffers(height_);
  }

  size_t steps() const { return layers_.size(); }

  void Run(const Context& context, const float* x, float* y) const {
    // The number of strips is one that the threads can share evenly.
    const int64_t multiple = context.threads() / std::gcd<int64_t>(batch_, context.threads());
    const int64_t strips = std::min(Slices(), RoundUp(CeilDivide(Slices(), height_), multiple));
    const Scratch<float> buffers(context, buffer_size_, context.threads());
    const Scratch<Buffered> buffered(context, std::ssize(layers_), context.threads());
    for (int thread = 0; thread < context.threads(); ++thread)
      std::fill_n(buffered.data(thread), layers_.size(), Buffered{});
    double cycles = 0;
    for (const Layer& layer : layers_) {
      cycles += static_cast<double>(Volume(layer.window, &WindowAxis::output)) *
                static_cast<double>(layer.step->filter->layout.size()) / 16;
    }
    context.ParallelFor(batch_ * strips, cycles / static_cast<double>(strips), [&](Chunk chunk) {
      for (int64_t item = chunk.begin; item < chunk.end; ++item) {
        const int64_t image = item / strips;
        const IndexRange slices = PartOf(Slices(), strips, item % strips);
        const Worker worker = {context.Serial(), x, image, buffers.data(chunk.thread), buffered.data(chunk.thread)};
        Compute(worker, layers_.size() - 1, slices, y + (image * Slices() + slices.begin) * layers_.back().slice);
      }
    });
  }

 private:
  static constexpr int64_t kFewestSlicesPerThread = 6;

  struct Layer {
    const ConvolutionStep* step;
    Window window;       // From WithoutOverflow.
    int64_t slice;       // The size of one slice of the output.
    int64_t buffer = 0;  // Where a thread keeps such slices.
  };

  // What is in a layer's buffer.
  struct Buffered {
    int64_t image = -1;
    IndexRange slices = {0, 0};
  };

  struct Worker {
    Context context;
    const float* x;
    int64_t image;
    float* buffers;
    Buffered* buffered;
  };

  bool IsFlat(const ConvolutionStep& step) const {
    return step.window.axes[axis_].input == 1 && step.window.axes[axis_].output == 1;
  }

  int64_t Slices() const { return layers_.back().window.axes[axis_].output; }

  // Lays out the buffers for strips that end in so many slices, and returns their size.
  int64_t PlaceBuffers(int64_t slices) {
    int64_t size = 0;
    for (size_t index = layers_.size() - 1; index > 0; --index) {
      const WindowAxis& axis = layers_[index].window.axes[axis_];
      slices = std::min(axis.input, Position(axis, slices - 1, axis.kernel - 1) - Position(axis, 0, 0) + 1);
      layers_[index - 1].buffer = size;
      size = CheckedAdd(size, RoundUp(slices * layers_[index - 1].slice, kAlignment / kFloatBytes));
    }
    return size;
  }

  void Compute(const Worker& worker, size_t index, IndexRange slices, float* y) const {
    const Layer& layer = layers_[index];
    Window window = layer.window;
    WindowAxis& axis = window.axes[axis_];
    const Epilogue epilogue = layer.step->epilogue.At((worker.image * axis.output + slices.begin) * layer.slice, 0);

    const int64_t first = Position(axis, slices.begin, 0);
    const IndexRange needed = Within({first, Position(axis, slices.end - 1, axis.kernel - 1) + 1}, {0, axis.input});
    const int64_t pixels = Volume(window, &WindowAxis::input), channels = layer.step->filter->layout.input_channels();
    const int64_t input_slice = pixels / axis.input * (layer.step->channels_first ? 1 : channels);
    const float* x = index == 0 ? worker.x + worker.image * pixels * channels + needed.begin * input_slice
                                : Provide(worker, index - 1, needed);
    axis = {axis.kernel, axis.stride, axis.dilation, needed.begin - first, 0, needed.size(), slices.size()};
    const PackedFilter& filter = *layer.step->filter;
    MethodOf(filter.layout).run(worker.context, filter, {x, 1, window, y, epilogue, {}, PlaneStepOf(*layer.step)});
  }

  // Fills a layer's buffer, keeping what the strip before has left there.
  const float* Provide(const Worker& worker, size_t index, IndexRange slices) const {
    const int64_t slice = layers_[index].slice;
    float* buffer = worker.buffers + layers_[index].buffer;
    Buffered& buffered = worker.buffered[index];
    int64_t kept = 0;
    if (buffered.image == worker.image && buffered.slices.begin <= slices.begin && slices.begin < buffered.slices.end) {
      kept = std::min(buffered.slices.end, slices.end) - slices.begin;
      std::memmove(buffer, buffer + (slices.begin - buffered.slices.begin) * slice, kept * slice * kFloatBytes);
    }
    if (kept < slices.size()) Compute(worker, index, {slices.begin + kept, slices.end}, buffer + kept * slice);
    buffered = {worker.image, slices};
    return buffer;
  }

  int64_t batch_;
  int axis_ = 0;
  std::vector<Layer> layers_;
  int64_t height_ = 1, buffer_size_ = 0;
};

}  // namespace

void ConvolveChain(const Context& context, const float* x, int64_t batch, Steps steps, float* y) {
  if (batch == 0) return;
  // The images that are stored whole alternate between two buffers.
  std::vector<Strips> stages;
  int64_t sizes[2] = {};
  for (size_t done = 0; done < steps.size();) {
    done += std::max<size_t>(1, stages.emplace_back(steps.subspan(done), batch, context.threads()).steps());
    int64_t& size = sizes[(stages.size() - 1) % 2];
    if (done < steps.size()) size = std::max(size, CheckedMultiply(batch, OutputSize(steps[done - 1])));
  }
  const ConvolutionStep& heaviest =
      *std::ranges::max_element(steps, {}, [](const ConvolutionStep& step) { return OperationsOf(step, 1); });
  const char* kernel = stages.size() < steps.size() ? "convolutions in strips" : heaviest.filter->layout.name();
  const Scratch<float> even(context, sizes[0]), odd(context, sizes[1]);
  for (size_t index = 0; index < stages.size(); ++index) {
    const Strips& stage = stages[index];
    float* output = index + 1 == stages.size() ? y : (index % 2 == 0 ? even : odd).data();
    if (stage.steps() > 1) {
      stage.Run(context, x, output);
      for (const ConvolutionStep& step : steps.first(stage.steps())) context.Note(kernel, OperationsOf(step, batch));
    } else {
      Convolve(context, x, batch, steps[0], output);
    }
    steps = steps.subspan(std::max<size_t>(1, stage.steps()));
    x = output;
  }
  context.Note(kernel, 0);
}

}  // namespace ortolan
