"""export_keras.py FOLDER: writes NAME.onnx through tf2onnx, and NAME.npz with an input and Keras's answer to it."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers


def transformer(x):
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(3, 8)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(24)(layers.Dense(40, activation="gelu")(x)))
    return keras.activations.gelu(layers.Dense(10)(x), approximate=True)


def convolutional(x):
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same", use_bias=False)(x)))
    x = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3)(layers.ZeroPadding2D()(x))))
    x = keras.activations.silu(layers.BatchNormalization()(layers.Conv2D(12, 1)(x)))
    return layers.Dense(5, activation="softmax")(layers.GlobalAveragePooling2D()(layers.MaxPooling2D()(x)))


def recurrent(x):
    x = layers.Bidirectional(layers.LSTM(9, return_sequences=True))(layers.Conv1D(8, 3, padding="causal")(x))
    return layers.Dense(5)(layers.GRU(7)(x))


def export(folder, function, shape, free):
    """The sizes of the first `free` axes may change."""
    random = np.random.default_rng(0)
    declared = (None,) * free + shape[free:]
    network = keras.Model(start := keras.Input(declared[1:]), function(start))
    # Fresh scales are one and fresh shifts zero, which would hide a fusion that loses them.
    for weights in network.weights:
        if not weights.name.endswith("kernel"):
            weights.assign(weights + random.uniform(-0.5, 0.5, weights.shape))
    signature = [tf.TensorSpec(declared, name="x")]
    path = folder / function.__name__
    tf2onnx.convert.from_function(tf.function(network), signature, output_path=f"{path}.onnx")
    x = random.standard_normal(shape, np.float32)
    np.savez(path, x=x, y=network(x))


def export_angle(folder):
    values = np.float32([-np.inf, -2, -0.0, 0, 3, np.inf])
    y, x = np.meshgrid(values, values)
    signature = [tf.TensorSpec((None, None), name=name) for name in "yx"]

    @tf.function
    def angle(y, x):
        return tf.atan2(y, x)

    tf2onnx.convert.from_function(angle, signature, output_path=str(folder / "angle.onnx"))
    np.savez(folder / "angle", y=y, x=x, angle=angle(y, x))


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    folder = Path(sys.argv[1])
    export(folder, transformer, (2, 7, 24), free=2)
    export(folder, convolutional, (2, 15, 14, 3), free=1)
    export(folder, recurrent, (3, 6, 4), free=2)
    export_angle(folder)
