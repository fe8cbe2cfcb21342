#pragma once

#include "graph/graph.h"

namespace ortolan {

// Makes a node's operation from its attributes, after checking how many inputs and outputs it has.
void Bind(Node& node, const Operator& record);

// Sets what is known of a bound node's outputs from what is known of its inputs. If it throws, they are unknown.
void InferOutputs(const Node& node);

}  // namespace ortolan
