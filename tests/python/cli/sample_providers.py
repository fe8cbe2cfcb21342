"""Providers for the commands to be given as FILE.py:CLASS."""

from onnx.reference import ReferenceEvaluator

import ortolan


class Trigonometry(ortolan.ExecutionProvider):
    OPS = ("Sin", "Softmax")

    def claim(self, graph):
        return [node.op_type in self.OPS or "it has no angle" for node in graph.to_onnx().graph.node]

    def compile(self, graph):
        evaluator = ReferenceEvaluator(self.understand(graph.to_onnx()))
        return lambda *inputs: evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))

    def understand(self, model):
        return model


class WrongSine(Trigonometry):
    INSTEAD = "Tanh"

    def understand(self, model):
        for node in model.graph.node:
            node.op_type = node.op_type.replace("Sin", self.INSTEAD)
        return model


class NanSine(WrongSine):
    INSTEAD = "Sqrt"


class Idle(Trigonometry):
    OPS = ()


class Broken(Trigonometry):
    def understand(self, model):
        raise RuntimeError("out of order")
