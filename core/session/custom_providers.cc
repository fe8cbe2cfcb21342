#include "session/custom_providers.h"

#include "base/error.h"
#include "runtime/detach.h"
#include "session/outputs.h"
#include "tensor/array_access.h"

namespace ortolan {
namespace {

ProviderGraph AsProviderGraph(const Excerpt& excerpt) {
  ProviderGraph graph{.onnx = excerpt.onnx, .nodes = excerpt.nodes};
  for (const auto& [name, tensor] : excerpt.weights) graph.weights.emplace_back(name, ArrayOf(tensor));
  return graph;
}

class CustomRegion final : public Region {
 public:
  explicit CustomRegion(CustomProvider::Function function) : function_(std::move(function)) {}

  void Run(const Context& context, std::span<const Tensor> inputs, MakeOutput make_output) const override {
    std::vector<Array> copies;
    for (const Tensor& input : inputs) Detach(context, ValueOf(copies.emplace_back(ArrayOf(input, true))));
    size_t index = 0;
    function_(std::move(copies), [&](const Array& array) {
      const Tensor& given = ValueOf(array).tensor();
      const Tensor output = make_output(index, given.shape());
      if (given.type() != output.type()) {
        throw ProviderError(Format("the provider gave output {} as {}, but it is {}", index, given, output));
      }
      CopyAnywhere(context, given, output);
      ++index;
    });
  }

 private:
  CustomProvider::Function function_;
};

class CustomDelegate final : public Delegate {
 public:
  explicit CustomDelegate(const ProviderChoice& choice) : name_(choice.name), provider_(choice.implementation) {}

  std::string_view name() const override { return name_; }

  std::vector<std::optional<std::string>> Claim(const Excerpt& offer) const override {
    std::vector<std::optional<std::string>> reasons = provider_->Claim(AsProviderGraph(offer));
    if (reasons.size() == offer.nodes) return reasons;
    throw ProviderError(Format("{} failed to choose its nodes: claim gave {} answers for {} nodes", name_,
                               reasons.size(), offer.nodes));
  }

  std::unique_ptr<const Region> Compile(const Excerpt& excerpt, Placement& /*placement*/) const override {
    return std::make_unique<CustomRegion>(provider_->Compile(AsProviderGraph(excerpt)));
  }

 private:
  std::string name_;
  std::shared_ptr<const CustomProvider> provider_;
};

}  // namespace

std::shared_ptr<const Delegate> MakeCustomDelegate(const ProviderChoice& choice) {
  return std::make_shared<CustomDelegate>(choice);
}

}  // namespace ortolan
