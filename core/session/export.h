#pragma once

#include <string>

#include "base/threads/stop_token.h"
#include "onnx/model.h"
#include "session/env.h"
#include "session/options.h"

namespace ortolan {

// As the user gave them. The last two are the config entries session.optimized_model_external_initializers_file_name
// and _min_size_in_bytes, and are empty if they are not set.
struct ExportOptions {
  std::string path, data_file, min_external_bytes;
};

// Saves the model as standard ONNX at its own opsets, with functions inlined, constants folded and dead nodes gone.
// Fusions and packing depend on the machine and are quick, so they are left to each load.
void ExportModel(Env& env, const ModelSource& source, const SessionOptions& options, const ExportOptions& wanted,
                 StopToken& stop);

}  // namespace ortolan
