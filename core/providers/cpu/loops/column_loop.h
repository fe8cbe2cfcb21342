#pragma once

#include <cstdint>
#include <vector>

#include "graph/call.h"
#include "graph/shapes.h"
#include "kernels/elementwise/expression.h"

namespace ortolan {

// Makes a float32 table, each of whose columns has a formula of its own over the columns of the inputs. scikit-learn's
// pipelines spell that with a few nodes for each column.
//
// A block of rows is transposed into a tile, where each column is one run and each step of the expression one loop:
//
//   inputs --loads--> [ loaded columns | results of the expression ] --stores--> output
//      +--------------------------- passes, for columns that are only moved -------^
struct ColumnLoop {
  // Moves `count` neighbouring columns.
  struct Move {
    size_t input;  // Of the node, except in a store.
    int64_t from, to, count;
  };
  // An input of the expression.
  struct Leaf {
    static constexpr int64_t kConstant = -1;

    int64_t column = kConstant;  // Of the tile.
    float constant = 0;
  };

  int64_t columns, loaded_columns;
  std::vector<Move> loads, passes, stores;
  std::vector<Leaf> leaves;
  Expression expression;

  void Infer(Shapes& io) const;
  void Run(Call& call) const;
};

}  // namespace ortolan
