#pragma once

// What a model says of itself, in Python's plain types.

#include <nanobind/nanobind.h>

#include "ortolan/model.h"

namespace ortolan::python {

nanobind::list DescribePorts(const std::vector<PortInfo>& ports);
nanobind::dict DescribeMetadata(const Metadata& metadata);
nanobind::list DescribeFiles(const std::vector<FileStamp>& files);
std::vector<FileStamp> ReadFiles(nanobind::handle files);

// The ModelSummary of an `ortolan._sessions.loading.Request`.
nanobind::dict DescribeModel(nanobind::handle request);

}  // namespace ortolan::python
