#pragma once

// What a model says of itself, in Python's plain types.

#include <nanobind/nanobind.h>

#include "onnx/model.h"

namespace ortolan::python {

nanobind::list DescribePorts(const std::vector<Port>& ports);
nanobind::dict DescribeMetadata(const Metadata& metadata);
nanobind::list DescribeFiles(const std::vector<File::Stamp>& files);

// The ModelSummary of an `ortolan._loading.Request`.
nanobind::dict DescribeModel(nanobind::handle request);

}  // namespace ortolan::python
