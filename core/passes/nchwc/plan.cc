#include "passes/nchwc/plan.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/integer.h"
#include "passes/nchwc/block_size.h"
#include "tensor/convert.h"

namespace ortolan::nchwc {
namespace {

constexpr std::string_view kPrefix = "com.microsoft.nchwc:";

// The name within the domain, or nothing for an operator of another.
std::string_view KindOf(const Node& node) {
  return node.op.starts_with(kPrefix) ? std::string_view(node.op).substr(kPrefix.size()) : "";
}

// Their results do not depend on the order of elements, so onnxruntime applies them to blocked images as they are.
bool IsElementwise(const Node& node) {
  constexpr std::string_view kNames =
      " Add Clip Div Elu FastGelu Gelu HardSigmoid HardSwish Identity LeakyRelu Mish Mul QuickGelu Relu Selu Sigmoid"
      " Softplus Softsign Sub Sum Swish Tanh ";
  constexpr std::string_view kMicrosoft = "com.microsoft:";
  const std::string name = node.op.substr(node.op.starts_with(kMicrosoft) ? kMicrosoft.size() : 0);
  return kNames.find(" " + name + " ") != std::string_view::npos;
}

// To broadcast one blocked image over another, onnxruntime reshapes both to [0, -1, 0, 0, B], and the result back to
// [0, -1, 0, 0]. This gives the target shape of such a Reshape, and nothing for any other node.
std::vector<int64_t> BroadcastingShape(const Node& node) {
  if (node.op != "Reshape" || node.In(1) == nullptr || node.attributes.Flag("allowzero")) return {};
  const Tensor& target = node.In(1)->constant;
  if (!target || target.type() != DataType::kInt64 || target.size() < 4 || target.size() > 5) return {};
  std::vector<int64_t> shape = ToIntegers(target);
  const bool keeps_others = shape[0] == 0 && shape[2] == 0 && shape[3] == 0;
  return keeps_others && (shape.size() == 4 || shape[4] == 8 || shape[4] == 16) ? shape : std::vector<int64_t>();
}

// Finds the blocked images of one graph. Those that must have equal channels form a set, such as the operands of a sum.
class BlockedImages {
 public:
  explicit BlockedImages(Graph& graph) : graph_(graph) {
    for (Node& node : graph.nodes) {
      const bool reads_blocked = std::ranges::any_of(node.inputs, [&](const Edge* edge) { return IsBlocked(edge); });
      if (!KindOf(node).empty()) {
        AddBlockedNode(node);
      } else if (reads_blocked) {
        AddStandardNode(node);
      }
    }
    can_be_plain_ &= std::ranges::none_of(graph.outputs(), [&](const Edge* edge) { return IsBlocked(edge); });
  }

  void AppendFilters(std::vector<StoredFilter>& filters) const {
    for (const auto& [node, filter] : convolutions_) filters.push_back(filter);
  }
  // Where a Reshape spells it out.
  std::optional<int64_t> stated_block_size() const { return stated_block_size_; }

  void Plan(int64_t block) {
    for (const auto& [node, filter] : convolutions_) NoteChannelsRead(*node, filter, block);
    for (Node* node : nodes_) {
      const bool mixes_channels = KindOf(*node) == "Conv" && node->attributes.Int("group", 1) == 1;
      node->attributes.Set({kBlockSize, block});
      node->attributes.Set({kPlainImages, can_be_plain_});
      node->attributes.Set({kInputChannels, mixes_channels ? ChannelsToKeep(node->In(0)) : 0});
      node->attributes.Set({kOutputChannels, ChannelsToKeep(OutputOf(*node))});
    }
    for (const Node* reshape : reshapes_) {
      if (can_be_plain_ && reshape->Wants(0)) graph_.Forward(*reshape->outputs[0], *reshape->In(0));
    }
  }

 private:
  static constexpr int64_t kAllChannels = INT64_MAX;

  // A node of a union-find forest. Only a root's count is valid.
  struct Image {
    const Edge* parent;
    int64_t channels_read = 0;
  };

  static const Edge* OutputOf(const Node& node) { return node.outputs.empty() ? nullptr : node.outputs.front(); }

  bool IsBlocked(const Edge* edge) const { return images_.contains(edge); }
  // With four axes, as the operators of the domain take them.
  bool IsImage(const Edge* edge) const { return IsBlocked(edge) && !split_.contains(edge); }

  void AddImage(const Edge* edge) {
    if (edge != nullptr) images_.emplace(edge, Image{edge});
  }

  Image& SetOf(const Edge* edge) {
    Image* image = &images_.at(edge);
    while (image->parent != edge) {
      edge = image->parent = images_.at(image->parent).parent;
      image = &images_.at(edge);
    }
    return *image;
  }

  void NoteRead(const Edge* edge, int64_t channels) {
    if (!IsBlocked(edge)) return;
    Image& set = SetOf(edge);
    set.channels_read = std::max(set.channels_read, channels);
  }

  void Join(const Edge* a, const Edge* b) {
    if (!IsBlocked(a) || !IsBlocked(b)) return;
    NoteRead(b, SetOf(a).channels_read);
    SetOf(a).parent = SetOf(b).parent;
  }

  int64_t ChannelsToKeep(const Edge* edge) {
    const int64_t channels = can_be_plain_ && IsBlocked(edge) ? SetOf(edge).channels_read : 0;
    return channels == kAllChannels ? 0 : channels;
  }

  void AddBlockedNode(Node& node) {
    nodes_.push_back(&node);
    const std::string_view kind = KindOf(node);
    if (kind != "ReorderOutput") AddImage(OutputOf(node));
    if (kind == "Conv") return AddConvolution(node);
    can_be_plain_ &= kind == "ReorderInput" ? !IsBlocked(node.In(0)) : IsImage(node.In(0));
    if (kind == "ReorderOutput") NoteRead(node.In(0), node.attributes.Int("channels", 0));
    Join(OutputOf(node), node.In(0));
  }

  void AddConvolution(Node& node) {
    const Edge *image = node.In(0), *stored = node.In(1), *sum = node.In(3);
    const Tensor weights = stored != nullptr ? stored->constant : Tensor();
    const bool is_known = weights && weights.type() == DataType::kFloat32 && weights.rank() == 4;
    can_be_plain_ &= is_known && !split_.contains(image) && !IsBlocked(node.In(2)) && (sum == nullptr || IsImage(sum));
    if (!is_known) return;
    const FilterSizes sizes{weights.dim(0), weights.dim(1), weights.SizeOfAxes(2, 4), node.attributes.Int("group", 1)};
    convolutions_.emplace_back(&node, StoredFilter{sizes, weights.data<float>(), IsBlocked(image)});
    Join(OutputOf(node), sum);
    if (sizes.depthwise()) Join(OutputOf(node), image);
  }

  void AddStandardNode(Node& node) {
    const Edge* output = OutputOf(node);
    AddImage(output);
    const std::vector<int64_t> shape = BroadcastingShape(node);
    if (!shape.empty()) {
      can_be_plain_ &= IsBlocked(node.In(0)) && split_.contains(node.In(0)) == (shape.size() == 4);
      if (shape.size() == 5) {
        stated_block_size_ = shape.back();
        split_.insert(output);
      }
      reshapes_.push_back(&node);
      Join(output, node.In(0));
    } else if (IsElementwise(node)) {
      AddElementwise(node);
    } else if (node.op == "Concat" && node.attributes.Int("axis", 0) == 1) {
      for (const Edge* input : node.inputs) {
        can_be_plain_ &= IsImage(input);
        NoteRead(input, kAllChannels);
      }
      NoteRead(output, kAllChannels);
    } else {
      can_be_plain_ = false;
    }
  }

  void AddElementwise(const Node& node) {
    const bool is_split =
        std::ranges::any_of(node.inputs, [&](const Edge* edge) { return edge && split_.contains(edge); });
    if (is_split) split_.insert(OutputOf(node));
    for (const Edge* input : node.inputs) {
      if (input == nullptr || (input->constant && input->constant.size() == 1 && input->constant.rank() <= 4)) continue;
      can_be_plain_ &= IsBlocked(input) && split_.contains(input) == is_split;
      Join(OutputOf(node), input);
    }
  }

  void NoteChannelsRead(const Node& conv, const StoredFilter& filter, int64_t block) {
    const FilterSizes& sizes = filter.sizes;
    can_be_plain_ &= sizes.Fits(block) && filter.reads_blocked_image != sizes.ReadsPlainImage(block);
    if (!can_be_plain_ || sizes.depthwise()) return;
    if (sizes.groups > 1) {
      NoteRead(conv.In(0), kAllChannels);
      NoteRead(OutputOf(conv), kAllChannels);
      return;
    }
    // onnxruntime blocks an input only if it has a multiple of 4 channels. Rounding up keeps a real one that is dead.
    NoteRead(conv.In(0), CeilDivide(std::max<int64_t>(filter.NonZeroExtent(block).inputs, 1), 4) * 4);
  }

  Graph& graph_;
  std::unordered_map<const Edge*, Image> images_;
  std::unordered_set<const Edge*> split_;  // The images that are reshaped to five axes.
  std::vector<Node*> nodes_, reshapes_;
  std::vector<std::pair<const Node*, StoredFilter>> convolutions_;
  std::optional<int64_t> stated_block_size_;
  // False once anything could see the order in memory. Each node then reorders its own inputs and outputs.
  bool can_be_plain_ = true;
};

// No blocked image passes into or out of a subgraph, but all share the block size.
void FindInEachGraph(Graph& graph, std::vector<BlockedImages>& found) {
  found.emplace_back(graph);
  for (const Node& node : graph.nodes) {
    for (const Body& body : node.bodies) FindInEachGraph(*body.graph, found);
  }
}

}  // namespace

void PlanUnblocking(Graph& graph) {
  std::vector<BlockedImages> graphs;
  FindInEachGraph(graph, graphs);
  std::vector<StoredFilter> filters;
  std::optional<int64_t> stated;
  for (const BlockedImages& images : graphs) {
    images.AppendFilters(filters);
    if (!stated) stated = images.stated_block_size();
  }
  const int64_t block = stated ? *stated : InferBlockSize(filters);
  for (BlockedImages& images : graphs) images.Plan(block);
}

}  // namespace ortolan::nchwc
