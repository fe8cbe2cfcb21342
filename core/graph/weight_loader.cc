#include "graph/weight_loader.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <ranges>
#include <utility>

#include "tensor/deferred.h"

namespace ortolan {
namespace {

// Smaller constants would save less than a page.
constexpr size_t kFewestKeptBytes = 4096;
// Making a tensor recurses into its inputs, so a longer chain of deferred tensors is cut by making one at once.
constexpr int kLongestDeferredChain = 8;

// Less than the model divided by the first, or than the second, adds too little to the peak to be compared with other
// weights before it is made.
constexpr uint64_t kMostComparedTensors = 32, kFewestComparedBytes = 256 << 10;

// A slice reads an input anew for each use, as in x * x. A tensor whose slices would together make this many times its
// largest source has none, and is made from its whole inputs.
constexpr uint64_t kMostRepeatedWork = 64;

// What it takes to make a deferred tensor, with all that it is made from.
struct Effort {
  int chain = 0;
  uint64_t largest_bytes = 0, total_bytes = 0;
};

constinit thread_local WeightLoader* current_loader = nullptr;
constinit thread_local const SliceWatcher* current_watcher = nullptr;

// An operation has taken what it needs of such attributes, and they would otherwise count as still in use.
void DropDeferredAttributes(Graph& graph) {
  for (Node& node : graph.nodes) {
    for (const Body& body : node.bodies) DropDeferredAttributes(*body.graph);
    std::vector<std::string> names;
    for (const Attribute& attribute : node.attributes.all()) {
      const auto* tensor = std::get_if<Tensor>(&attribute.data);
      if (tensor != nullptr && IsDeferred(*tensor)) names.push_back(attribute.name);
    }
    for (const std::string& name : names) node.attributes.Remove(name);
  }
}

}  // namespace

class WeightLoader::Elements final : public Deferred, public std::enable_shared_from_this<Elements> {
 public:
  Elements(WeightLoader& loader, DataType type, Shape shape, const Digest& key, Effort effort, Maker make,
           Slicer slicer)
      : loader(&loader),
        key(key),
        effort(effort),
        slicer(std::move(slicer)),
        type_(type),
        shape_(std::move(shape)),
        make_(std::move(make)) {}

  Tensor AsTensor() { return Tensor::Defer(type_, shape_, shared_from_this()); }

  static Elements* Of(const Tensor& tensor) {
    return IsDeferred(tensor) ? static_cast<Elements*>(tensor.buffer().deferred()) : nullptr;
  }

  const Tensor& Get() override {
    if (made) return elements_;
    const std::scoped_lock lock(mutex_);
    if (made) return elements_;
    const bool on_own_thread = std::this_thread::get_id() == loader->thread_;
    // Elements are dropped at most once, which bounds the work that is repeated.
    const bool briefly = on_own_thread && loader->measuring_ && !dropped_;
    Make(on_own_thread ? loader->temporary_ : loader->temporary_.Serial());
    if (briefly) {
      loader->measured_.push_back(shared_from_this());
    } else {
      ReleaseInputs();
    }
    return elements_;
  }

  void Drop() {
    made = false;
    dropped_ = true;
    elements_ = {};
  }

  // Elements that were made before now stay where they are, since an operation may point into them.
  void Finish() {
    const bool unseen = !made;
    if (unseen) TakeEqual();
    if (!made) Make(loader->context_);
    ReleaseInputs();
    kept = found_ ? elements_ : loader->keeper_.Keep(key, elements_);
    if (unseen) elements_ = kept;
    loader = nullptr;
  }

  WeightLoader* loader;
  const Digest key;
  const Effort effort;
  Slicer slicer;
  std::atomic<bool> made = false;
  Tensor kept;

 private:
  void Make(const Context& context) {
    elements_ = loader->keeper_.Find(key);
    found_ = static_cast<bool>(elements_);
    if (!found_) elements_ = Resolved(make_(context));
    made = true;
  }

  // The comparison itself makes the elements if their slices cannot be viewed in their shape.
  void TakeEqual() {
    const Tensor deferred = AsTensor();
    if (!loader->IsWorthComparing(deferred.bytes())) return;
    if (Tensor equal = loader->keeper_.FindEqual(deferred)) {
      elements_ = std::move(equal);
      made = true;
    }
  }

  void ReleaseInputs() {
    make_ = nullptr;
    slicer = {};
  }

  DataType type_;
  Shape shape_;
  std::mutex mutex_;
  Maker make_;
  Tensor elements_;
  bool found_ = false, dropped_ = false;
};

namespace {

// In elements. A view with an offset has made them already.
int64_t OffsetOfView(const Tensor& view, bool made) {
  return made ? (view.raw() - view.buffer().deferred()->Get().raw()) / static_cast<int64_t>(SizeOf(view.type())) : 0;
}

}  // namespace

WeightLoader::WeightLoader(const Context& context, const Context& temporary, WeightKeeper& keeper)
    : context_(context), temporary_(temporary), keeper_(keeper), outer_(std::exchange(current_loader, this)) {}

WeightLoader::~WeightLoader() { current_loader = outer_; }

WeightLoader* WeightLoader::Current() {
  return current_loader != nullptr && !current_loader->finished_ ? current_loader : nullptr;
}

WeightLoader* WeightLoader::Of(std::span<const Tensor> tensors) {
  const auto deferred = std::ranges::find_if(tensors, IsDeferred);
  return deferred != tensors.end() ? Elements::Of(*deferred)->loader : nullptr;
}

Digest WeightLoader::KeyOf(const Tensor& deferred) {
  const Elements& elements = *Elements::Of(deferred);
  return Digester().Add(elements.key).Add(deferred.strides()).Add(OffsetOfView(deferred, elements.made)).Finish();
}

const Slicer* WeightLoader::SlicerOf(const Tensor& tensor) {
  const Elements* elements = Elements::Of(tensor);
  return elements != nullptr && !elements->made && elements->slicer.make ? &elements->slicer : nullptr;
}

uint64_t WeightLoader::LargestSource(std::span<const Tensor> tensors) {
  uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    if (const Elements* elements = Elements::Of(tensor)) bytes = std::max(bytes, elements->effort.largest_bytes);
  }
  return bytes;
}

Tensor WeightLoader::Defer(DataType type, Shape shape, const Recipe& recipe, Maker make, Slicer slicer) {
  const auto bytes = static_cast<uint64_t>(ElementCount(shape)) * SizeOf(type);
  Effort effort = {0, std::max(bytes, LargestSource(recipe.inputs)), bytes};
  for (const Tensor& input : recipe.inputs) {
    const Elements* source = Elements::Of(input);
    if (source == nullptr) continue;
    effort.chain = std::max(effort.chain, source->effort.chain + 1);
    if (SlicerOf(input) != nullptr) effort.total_bytes += source->effort.total_bytes;
  }
  if (effort.total_bytes > kMostRepeatedWork * effort.largest_bytes) {
    slicer = {};
    make = [inputs = recipe.inputs, make](const Context& context) {
      for (const Tensor& input : inputs) Resolved(input);
      return make(context);
    };
  }
  if (effort.chain == 0) stored_bytes_ += bytes;
  const bool ends_chain = effort.chain == kLongestDeferredChain;
  if (ends_chain) effort = {0, bytes, bytes};
  const auto elements = std::make_shared<Elements>(*this, type, std::move(shape), keeper_.KeyOf(recipe), effort,
                                                   std::move(make), std::move(slicer));
  if (ends_chain) elements->Get();
  deferred_.push_back(elements);
  return elements->AsTensor();
}

Tensor WeightLoader::Derive(const Recipe& recipe, FunctionRef<Tensor()> make) {
  const Digest key = keeper_.KeyOf(recipe);
  if (Tensor found = keeper_.Find(key)) return found;
  const Tensor made = Resolved(make());
  return made ? keeper_.Keep(key, made) : made;
}

Tensor WeightLoader::MakeOnce(const Recipe& recipe, FunctionRef<Tensor()> make, uint64_t bytes) {
  uint64_t sources = 0;
  const auto count = [&](const Tensor& tensor) {
    if (tensor) sources += std::max<uint64_t>(tensor.bytes(), LargestSource({&tensor, 1}));
  };
  std::ranges::for_each(recipe.inputs, count);
  if (recipe.node != nullptr) {
    for (const Attribute& attribute : recipe.node->attributes.all()) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.data)) count(*tensor);
    }
  }
  if (!IsWorthComparing(std::max(bytes, sources))) return make();
  return keeper_.FindOrMake(temporary_, recipe, [&] { return Resolved(make()); });
}

bool WeightLoader::IsWorthComparing(uint64_t bytes) const {
  return bytes >= std::max(kFewestComparedBytes, stored_bytes_ / kMostComparedTensors);
}

double WeightLoader::Measure(const Recipe& recipe, FunctionRef<double()> measure) {
  const bool outermost = !std::exchange(measuring_, true);
  const Tensor number = Derive(recipe, [&] { return Tensor::Scalar(measure()); });
  if (outermost) {
    for (const std::shared_ptr<Elements>& elements : std::exchange(measured_, {})) elements->Drop();
    measuring_ = false;
  }
  return *number.data<double>();
}

void WeightLoader::Hold(const std::shared_ptr<const File>& file) {
  constexpr size_t kMostOpenFiles = 16;
  if (files_.size() < kMostOpenFiles && std::ranges::count(files_, file) == 0) files_.push_back(file);
}

void WeightLoader::Finish(Graph& graph) {
  finished_ = true;
  DropDeferredAttributes(graph);
  // From the last to the first, since a tensor that has been made no longer holds its inputs.
  for (const std::weak_ptr<Elements>& each : std::views::reverse(deferred_)) {
    if (const std::shared_ptr<Elements> elements = each.lock()) elements->Finish();
  }
  deferred_.clear();
  files_.clear();
  KeepConstants(graph);
}

void WeightLoader::KeepConstants(const Graph& graph) {
  const auto keep = [&](Edge* edge) {
    if (edge == nullptr || !edge->constant || edge->constant.type() == DataType::kString) return;
    Tensor& constant = edge->constant;
    if (const Elements* elements = Elements::Of(constant)) {
      constant = elements->kept.Reinterpreted(constant.type())
                     .Strided(constant.shape(), constant.strides(), OffsetOfView(constant, true));
      return;
    }
    // Memory from elsewhere lies in a mapped file or is the caller's, on which no other session may come to depend. A
    // part of a buffer would keep all of it alive.
    const bool own = constant.buffer().allocator() == &context_.memory();
    if (own && constant.bytes() >= kFewestKeptBytes && 2 * constant.bytes() > constant.buffer().capacity()) {
      constant = Derive({"constant", nullptr, {constant}}, [&] { return constant; });
    }
  };
  for (const Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, keep);
    for (const Body& body : node.bodies) KeepConstants(*body.graph);
    if (node.fallback != nullptr) KeepConstants(*node.fallback);
  }
  std::ranges::for_each(graph.outputs(), keep);
}

Tensor Derived(const Recipe& recipe, FunctionRef<Tensor()> make) {
  WeightLoader* loader = WeightLoader::Of(recipe.inputs);
  // Weights that are mapped, lent or computed already are not deferred.
  const auto is_large = [](const Tensor& input) {
    return input && input.bytes() >= WeightLoader::kFewestDeferredBytes;
  };
  if (loader == nullptr && std::ranges::any_of(recipe.inputs, is_large)) loader = WeightLoader::Current();
  return loader != nullptr ? loader->Derive(recipe, make) : make();
}

Tensor DerivedFromAttributes(std::string step, const Attributes& attributes, FunctionRef<Tensor(const Context&)> make) {
  WeightLoader* loader = current_loader;
  if (loader == nullptr) return make(Context());
  const Node node = {.attributes = attributes};
  const Recipe recipe = {std::move(step), &node};
  return loader->Derive(recipe, [&] { return MadeOnce(recipe, [&] { return make(loader->context()); }); });
}

double Measured(const Recipe& recipe, FunctionRef<double()> measure) {
  WeightLoader* loader = WeightLoader::Of(recipe.inputs);
  return loader != nullptr ? loader->Measure(recipe, measure) : measure();
}

Tensor Rearranged(const Context& context, DataType type, Shape shape, const Recipe& recipe, WeightLoader::Maker make,
                  Slicer slicer) {
  WeightLoader* loader = WeightLoader::Of(recipe.inputs);
  return loader != nullptr ? loader->Defer(type, std::move(shape), recipe, std::move(make), std::move(slicer))
                           : make(context);
}

Tensor MadeOnce(const Recipe& recipe, FunctionRef<Tensor()> make, uint64_t bytes) {
  WeightLoader* loader = WeightLoader::Current();
  return kMakesOnce && loader != nullptr ? loader->MakeOnce(recipe, make, bytes) : make();
}

// The view must have each element once, so that it is the deferred tensor reshaped and transposed.
std::optional<int64_t> SlicedAxis(const Tensor& tensor) {
  const Slicer* slicer = WeightLoader::SlicerOf(tensor);
  if (slicer == nullptr || tensor.bytes() != tensor.buffer().capacity() || !tensor.DenseOrder()) return std::nullopt;
  for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t size = tensor.dim(axis), stride = tensor.stride(axis);
    if (size > 1 && size * stride == slicer->slices * slicer->stride && stride % slicer->stride == 0) return axis;
  }
  return std::nullopt;
}

Tensor ReadSlices(const Tensor& tensor, int64_t axis, int64_t first, int64_t count) {
  if (SlicedAxis(tensor) == axis) {
    const Shape order = *tensor.DenseOrder();
    Shape stored, back(order.size());
    for (int64_t place = 0; place < tensor.rank(); ++place) {
      stored.push_back(order[place] == axis ? count : tensor.dim(order[place]));
      back[order[place]] = place;
    }
    const Slicer& slicer = *WeightLoader::SlicerOf(tensor);
    const int64_t each = tensor.stride(axis) / slicer.stride;
    const Tensor elements = slicer.make(WeightLoader::Of({&tensor, 1})->temporary(), first * each, count * each);
    if (current_watcher != nullptr) (*current_watcher)(tensor, first* each, count* each, elements);
    if (const Tensor part = elements.ViewAs(stored)) return part.Reinterpreted(tensor.type()).Permuted(back);
  }
  return Resolved(tensor).Sliced(axis, first, count);
}

Tensor WatchSlices(FunctionRef<Tensor()> make, SliceWatcher watch) {
  struct Restore {
    const SliceWatcher* outer;
    ~Restore() { current_watcher = outer; }
  } const restore = {std::exchange(current_watcher, &watch)};
  return make();
}

}  // namespace ortolan
