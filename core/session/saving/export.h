#pragma once

#include "session/options.h"

namespace ortolan {

// Saves the model at the options' `optimized_model_path`: as standard ONNX at its own opsets, with functions inlined,
// constants folded and dead nodes gone. Fusions and packing depend on the machine and are quick, so each load does
// them.
void ExportModel(const ModelSource& source, const SessionOptions& options, StopToken& stop);

}  // namespace ortolan
