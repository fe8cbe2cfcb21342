"""Custom autograd functions as PythonOp nodes: opaque in the graph, and run by PyTorch from inside it."""
