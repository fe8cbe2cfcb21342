#pragma once

// The only header of this folder that the rest of the core includes, so that a build can leave the folder out.

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "ortolan/environment.h"
#include "runtime/delegate.h"

namespace ortolan {

// The provider libraries of an Env. Each is opened on first use, and unloaded once the registry, its sessions and its
// tensors have all released it. Any thread may use this, and so may a forked child.
class Plugins {
 public:
  struct Absence {
    std::string reason;
    bool known;  // Whether there is a provider of that name at all.
  };
  struct Settings {
    std::map<std::string, std::string> options;
    int optimization, threads;
  };

  virtual ~Plugins() = default;

  // Throws unless the file is a provider library. One that cannot run here is accepted, and WhyUnavailable tells.
  virtual void Register(const std::string& registration, const std::string& path) = 0;
  virtual void Unregister(const std::string& registration) = 0;
  // The providers of the registered libraries, whether they can run or not.
  virtual std::vector<std::string> RegisteredNames() = 0;

  // Those that can run: the registered, then those that lie beside the binding.
  virtual std::vector<ProviderInfo> List() = 0;
  // Nothing if the provider can run.
  virtual std::optional<Absence> WhyUnavailable(const std::string& name) = 0;
  // Throws a ProviderError.
  virtual std::shared_ptr<const Delegate> Create(const std::string& name, const Settings& settings) = 0;
  // Throws if no provider that can run has it.
  virtual std::shared_ptr<const Device> FindDevice(const std::string& memory, int id) = 0;
};

// `logger` must outlive the result.
std::unique_ptr<Plugins> MakePlugins(const Logger& logger);

// Lets each delegate in turn claim nodes, in subgraphs too, and replaces those by a node for each region.
// `rows` are as ListNodes gave them.
void Partition(Graph& graph, std::span<const Delegate* const> delegates, const Context& context,
               std::span<Assignment> rows);

// An output of the model that a region can write straight into the caller's memory on its device.
struct DirectOutput {
  size_t output;
  const Device* device;
  int64_t shared_input;  // The model's input that may lie at the same address, or -1.
};

// The last step: puts a copy wherever a value may not lie where its reader needs it. The model's inputs and outputs may
// then lie anywhere. The graph gains an input for each direct output: the caller's tensor, or none.
std::vector<DirectOutput> InsertCopies(Graph& graph, const Context& context);

}  // namespace ortolan
