#include "providers/plugin/library_delegate.h"

#include <charconv>
#include <exception>

#include "base/error.h"

namespace ortolan {
namespace {

using Reasons = std::vector<std::optional<std::string>>;

OrtolanTensor ViewOf(const Tensor& tensor) {
  return {tensor.raw(), tensor.shape().data(), static_cast<int32_t>(tensor.rank()),
          static_cast<int32_t>(tensor.type())};
}

// Any failure at load is a ProviderError, so that the session can fall back to the CPU.
void CallToLoad(const Library& library, std::string_view doing, Library::PluginCall call) {
  try {
    library.Call(call);
  } catch (const Error& error) {
    throw ProviderError(Format("{} failed to {}: {}", library.name(), doing, error.message()));
  }
}

void Show(const Library& library, const Excerpt& excerpt, std::string_view doing,
          FunctionRef<OrtolanStatus(const OrtolanGraph*, OrtolanMessage*)> call) {
  std::vector<OrtolanWeight> weights;
  for (const auto& [name, tensor] : excerpt.weights) weights.push_back({name.c_str(), ViewOf(tensor)});
  const OrtolanGraph graph{sizeof(graph),  excerpt.onnx.data(), excerpt.onnx.size(), weights.data(),
                           weights.size(), excerpt.nodes,       excerpt.inputs,      excerpt.outputs};
  CallToLoad(library, doing, [&](OrtolanMessage* message) { return call(&graph, message); });
}

int DeviceId(const Library& library, const std::map<std::string, std::string>& options) {
  const auto found = options.find("device_id");
  if (found == options.end()) return 0;
  const std::string& text = found->second;
  int id = -1;
  if (std::from_chars(text.data(), text.data() + text.size(), id).ptr == text.data() + text.size() && id >= 0 &&
      id < library.device_count()) {
    return id;
  }
  throw ProviderError(Format("the device_id of {} is {}, but must be from 0 to {}", library.name(), Quoted{text},
                             library.device_count() - 1));
}

// The callbacks that the plug-in gets for one run. Exceptions must not unwind through the plug-in, so one is stored
// here and rethrown after it returns.
struct RunHost {
  const Context& context;
  Region::MakeOutput make_output;
  std::exception_ptr failure;

  static OrtolanStatus Output(void* host, size_t output, const int64_t* shape, int32_t rank, void** data) noexcept {
    auto& self = *static_cast<RunHost*>(host);
    try {
      if (rank < 0 || rank > kMaxRank) throw ProviderError(Format("the provider gave an output the rank {}", rank));
      *data = self.make_output(output, Shape(shape, shape + rank)).raw();
      return ORTOLAN_OK;
    } catch (...) {
      self.failure = std::current_exception();
      return ORTOLAN_FAIL;
    }
  }

  static int32_t ShouldStop(void* host) noexcept {
    try {
      static_cast<RunHost*>(host)->context.CheckStop();
      return 0;
    } catch (...) {
      return 1;
    }
  }
};

class LibraryDelegate final : public Delegate, public std::enable_shared_from_this<LibraryDelegate> {
 public:
  LibraryDelegate(std::shared_ptr<const Library> library, const Plugins::Settings& given)
      : library_(std::move(library)), device_id_(DeviceId(*library_, given.options)) {
    std::vector<OrtolanOption> options;
    for (const auto& [key, value] : given.options) options.push_back({key.c_str(), value.c_str()});
    const OrtolanSettings settings{sizeof(settings), options.data(),     options.size(),
                                   device_id_,       given.optimization, given.threads};
    CallToLoad(*library_, "start", [&](OrtolanMessage* message) {
      return library_->table().create(library_->state(), &settings, &session_, message);
    });
  }
  LibraryDelegate(const LibraryDelegate&) = delete;
  LibraryDelegate& operator=(const LibraryDelegate&) = delete;
  ~LibraryDelegate() override {
    if (library_->Callable()) library_->table().destroy(session_);
  }

  std::string_view name() const override { return library_->name(); }
  const Device* device() const override { return library_->device(device_id_); }

  void Synchronize(bool all) const override {
    const auto synchronize = library_->table().synchronize;
    if (synchronize == nullptr) return;
    library_->Call([&](OrtolanMessage* message) { return synchronize(session_, all, message); });
  }

  Reasons Claim(const Excerpt& offer) const override {
    Reasons reasons(offer.nodes, "it gave no reason");
    const auto take = [](void* host, size_t node) noexcept {
      if (auto& all = *static_cast<Reasons*>(host); node < all.size()) all[node].reset();
    };
    const auto decline = [](void* host, size_t node, const char* reason) noexcept {
      if (auto& all = *static_cast<Reasons*>(host); node < all.size() && reason != nullptr) all[node] = reason;
    };
    const OrtolanClaims claims{sizeof(claims), &reasons, take, decline};
    Show(*library_, offer, "choose its nodes", [&](const OrtolanGraph* graph, OrtolanMessage* message) {
      return library_->table().claim(session_, graph, &claims, message);
    });
    return reasons;
  }

  std::unique_ptr<const Region> Compile(const Excerpt& excerpt, Placement& placement) const override {
    return std::make_unique<LibraryRegion>(shared_from_this(), excerpt, placement);
  }

 private:
  class LibraryRegion final : public Region {
   public:
    LibraryRegion(std::shared_ptr<const LibraryDelegate> owner, const Excerpt& excerpt, Placement& placement)
        : owner_(std::move(owner)), library_(*owner_->library_) {
      const OrtolanPlacement places{sizeof(places), placement.input_on_host.data(), placement.output_on_host.data(),
                                    placement.output_shares_input.data()};
      Show(library_, excerpt, "compile it", [&](const OrtolanGraph* graph, OrtolanMessage* message) {
        return library_.table().compile(owner_->session_, graph, &places, &region_, message);
      });
    }
    LibraryRegion(const LibraryRegion&) = delete;
    LibraryRegion& operator=(const LibraryRegion&) = delete;
    ~LibraryRegion() override {
      if (library_.Callable()) library_.table().release(region_);
    }

    void Run(const Context& context, std::span<const Tensor> inputs, MakeOutput make_output) const override {
      SmallVector<OrtolanTensor> views;
      for (const Tensor& input : inputs) views.push_back(ViewOf(input));
      RunHost host{context, make_output};
      const OrtolanRun run{sizeof(run), views.data(), views.size(), &host, RunHost::Output, RunHost::ShouldStop};
      library_.Call([&](OrtolanMessage* message) {
        const OrtolanStatus status = library_.table().run(region_, &run, message);
        if (host.failure) std::rethrow_exception(host.failure);
        if (status == ORTOLAN_STOPPED) context.CheckStop();
        return status;
      });
    }

   private:
    std::shared_ptr<const LibraryDelegate> owner_;
    const Library& library_;
    OrtolanRegion* region_ = nullptr;
  };

  std::shared_ptr<const Library> library_;
  int device_id_;
  OrtolanSession* session_ = nullptr;
};

}  // namespace

std::shared_ptr<const Delegate> MakeDelegate(std::shared_ptr<const Library> library,
                                             const Plugins::Settings& settings) {
  return std::make_shared<LibraryDelegate>(std::move(library), settings);
}

}  // namespace ortolan
