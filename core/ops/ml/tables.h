#pragma once

// What the operators of classical machine learning share: rows of features, and lists in attributes.

#include <cstdint>
#include <span>
#include <string_view>

#include "base/threads/context.h"
#include "graph/attributes.h"
#include "graph/shapes.h"

namespace ortolan {

struct TableShape {
  Dim rows, features;
};

void RequireNumbers(const Shapes& io, size_t input = 0);

// The rows and features of input 0, which must hold numbers. A vector is one row.
TableShape ShapeOfTable(const Shapes& io);

// Checks that input 0 has exactly this many features, and returns its number of rows.
Dim RowsOfTable(const Shapes& io, int64_t features);

// Dense [rows, features].
Tensor AsTable(const Context& context, const Tensor& x, DataType type = DataType::kFloat32);

// Calls body(first) for each run of `period` elements.
template <class Body>
void ForEachRun(const Context& context, int64_t size, int64_t period, const Body& body) {
  context.ParallelFor(size / period, 0.5 * static_cast<double>(period), [&](Chunk chunk) {
    for (int64_t run = chunk.begin; run < chunk.end; ++run) body(run * period);
  });
}

// The first of these attributes that has elements, whether a list or a tensor, as a vector. Else no tensor.
Tensor FirstList(const Attributes& attributes, std::initializer_list<std::string_view> names);

// A list of this type, as a vector. It is empty if the attribute is missing.
Tensor ListOf(const Attributes& attributes, std::string_view name, DataType type);

// What `make` builds from a list of floats that may be most of a model, as packed weights that sessions share and a
// cache holds. The list is given as a vector, which may be deferred, and is empty if the attribute is missing. `step`
// must tell all else that the result depends on.
Tensor DerivedFromList(const Attributes& attributes, std::string_view name, std::string_view step,
                       FunctionRef<Tensor(const Context&, const Tensor& list)> make);

// y[i] = items[indices[i]], in row-major order, for items of any type. The indices must be in range.
void TakeItems(const Context& context, const Tensor& items, const int64_t* indices, Tensor y);

}  // namespace ortolan
