#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "onnx/reader.h"
#include "ortolan/stop_token.h"
#include "providers/plugin/plugins.h"
#include "session/custom_operators.h"
#include "session/env.h"
#include "session/options.h"
#include "session/providers.h"

namespace ortolan {

// All that a loaded graph refers to, and what else loading found out.
struct Loaded {
  Signature signature;
  std::list<CustomRecord> custom_records;
  Providers providers;
  std::vector<Assignment> assignments;
  std::vector<DirectOutput> direct_outputs;
  int threads = 1;
  bool subnormals_as_zero = false;  // In all arithmetic of loading and running, on whichever thread.
  size_t weight_bytes = 0;
};

// Takes a model the whole way from its source to a graph that is ready to be planned.
// `after_reading` sees the graph as the file has it.
Loaded Load(const ModelSource& source, const SessionOptions& options, StopToken& stop, Graph& graph,
            const std::function<void(Graph&)>& after_reading = {});

}  // namespace ortolan
