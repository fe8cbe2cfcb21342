#include <algorithm>
#include <utility>

#include "runtime/profiler/profiler.h"

namespace ortolan {
namespace {

// A snapshot of the nodes that lead to a patch's root, taken before the patch, as deep as any fusion reaches.
class Ancestry {
 public:
  explicit Ancestry(const Node& root) : members_{{nullptr, root.op}} {
    constexpr size_t kMost = 64;
    std::vector<const Node*> nodes = {&root};
    for (size_t next = 0; next < nodes.size(); ++next) {
      for (const Edge* edge : nodes[next]->inputs) {
        if (edge == nullptr || edge->producer() == nullptr) continue;
        const auto place = static_cast<size_t>(std::ranges::find(nodes, edge->producer()) - nodes.begin());
        if (place == kMost) continue;
        members_[next].parents.push_back(place);
        if (place < nodes.size()) continue;
        nodes.push_back(edge->producer());
        members_.push_back({edge, edge->producer()->op});
      }
    }
  }

  // Moves out the operators of those that the patch has removed, in an order that could run.
  void ListRemoved(std::vector<std::string>& ops, size_t place = 0) {
    Member& member = members_[place];
    if (member.op.empty() || (member.output != nullptr && member.output->producer() != nullptr)) return;
    for (const size_t parent : member.parents) ListRemoved(ops, parent);
    ops.push_back(std::exchange(member.op, ""));
  }

 private:
  struct Member {
    const Edge* output;  // It outlives the node, and then has no producer.
    std::string op;
    std::vector<size_t> parents;
  };

  std::vector<Member> members_;
};

class ListedFusions final : public FusionLog {
 public:
  explicit ListedFusions(std::vector<Entry>& entries) : entries_(entries) {}

  void Add(Entry entry) override { entries_.push_back(std::move(entry)); }

  std::optional<Graph::Place> Apply(std::string_view fusion, Patch& patch, Graph& graph) override {
    Entry entry{fusion, patch.root().label};
    Ancestry ancestry(patch.root());
    const std::optional<Graph::Place> next = patch.Apply(graph);
    if (!next) return next;
    ancestry.ListRemoved(entry.replaced);
    Add(std::move(entry));
    return next;
  }

 private:
  std::vector<Entry>& entries_;
};

}  // namespace

std::unique_ptr<FusionLog> LogFusions(std::vector<FusionLog::Entry>& entries) {
  return std::make_unique<ListedFusions>(entries);
}

}  // namespace ortolan
