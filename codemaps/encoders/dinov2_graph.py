"""DINOv2 as ONNX graphs, built straight from its safetensors weights so that nobody needs torch.

The network is cut into three stages, between which the caller may merge tokens.

    in   patches    first stage: (batch, n - 1, 14 * 14 * 3) uint8
         tokens     later stages: (batch, n, width), the class token first
         log_sizes  (batch, 1, n): log of the number of patches that a token stands for; it weighs in attention
         rows, columns   first stage: the matrices that resample the position table to the image's grid
    out  out        (batch, n, width)
         looks      all but the last stage: the tokens as the next layer sees them

The int8 graphs scale activations by their largest value, so they take one image at a time.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_HEAD_WIDTH = 64
_EPSILON = 1e-6
# Without VNNI, x86 adds pairs of u8 x s8 products in 16 bits; weights of 7 bits cannot saturate that.
_WEIGHT_LEVELS = 63
_POSITION_RANK = 24
_CONTRIB = "com.microsoft"


def build_stages(weights: Mapping[str, np.ndarray], int8: bool) -> list[bytes]:
    """The first quarter of the layers, the second quarter and the last half, as serialised models."""
    depth = sum(name.endswith(".norm1.weight") for name in weights)
    stages: list[bytes] = []
    for first, stop in pairwise((0, depth // 4, depth // 2, depth)):
        graph = _Graph(weights, int8)
        tokens = graph.input("tokens", TensorProto.FLOAT, 3) if stages else graph.embedding()
        for layer in range(first, stop):
            tokens = graph.layer(tokens, f"encoder.layer.{layer}")
        if stop == depth:
            stages.append(graph.finish(out=graph.norm(tokens, *graph.affine("layernorm"))))
        else:
            stages.append(
                graph.finish(out=tokens, looks=graph.norm(tokens, *graph.affine(f"encoder.layer.{stop}.norm1")))
            )
    return stages


def position_basis(weights: Mapping[str, np.ndarray]) -> np.ndarray:
    """The leading directions of the position table, which the residual stream carries into the output."""
    table = weights["embeddings.position_embeddings"][0, 1:] * weights["layernorm.weight"]
    return np.linalg.svd(table.astype(np.float64), full_matrices=False)[2][:_POSITION_RANK].astype(np.float32)


class _Graph:
    def __init__(self, weights: Mapping[str, np.ndarray], int8: bool) -> None:
        self.weights, self.int8 = weights, int8
        self.width = len(weights["layernorm.weight"])
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.log_sizes = self.input("log_sizes", TensorProto.FLOAT, 3)

    def input(self, name: str, kind: int, rank: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, [None] * rank))
        return name

    def op(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: np.ndarray) -> str:
        name = f"constant_{len(self.constants)}"
        array = np.asarray(value, np.float32 if value.dtype.kind == "f" else None)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def split(self, value: str, parts: int, axis: int) -> list[str]:
        outputs = [f"Split_{len(self.nodes)}_{part}" for part in range(parts)]
        self.nodes.append(helper.make_node("Split", [value], outputs, axis=axis))
        return outputs

    def finish(self, **values: str) -> bytes:
        self.nodes += [helper.make_node("Identity", [value], [name]) for name, value in values.items()]
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in values]
        graph = helper.make_graph(self.nodes, "dinov2", self.inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()

    def affine(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        return self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]

    def norm(self, tokens: str, gain: np.ndarray, bias: np.ndarray) -> str:
        return self.op("LayerNormalization", tokens, gain, bias, epsilon=_EPSILON)

    def linear(self, tokens: str, weight: np.ndarray, bias: np.ndarray) -> str:
        """`weight` is (outputs, inputs). In int8, each output has its own scale and the input is scaled on the fly."""
        if not self.int8:
            return self.op("Add", self.op("MatMul", tokens, weight.T), bias)
        scales = np.maximum(np.abs(weight).max(axis=1), 1e-20) / _WEIGHT_LEVELS
        levels = np.rint(weight.T / scales).astype(np.int8)
        return self.op("DynamicQuantizeMatMul", tokens, levels, scales, "", bias, domain=_CONTRIB)

    def embedding(self) -> str:
        kernel, bias = self.affine("embeddings.patch_embeddings.projection")
        # Colour normalisation is linear, so it folds into the projection.
        kernel = kernel.transpose(0, 2, 3, 1) / _DEVIATION
        bias = bias - (kernel * _MEAN).sum(axis=(1, 2, 3))
        patches = self.op("Cast", self.input("patches", TensorProto.UINT8, 3), to=TensorProto.FLOAT)
        tokens = self.op("MatMul", patches, kernel.reshape(self.width, -1).T / 255)

        table = self.weights["embeddings.position_embeddings"][0]
        side = round((len(table) - 1) ** 0.5)
        positions = self.op("MatMul", self.input("rows", TensorProto.FLOAT, 2), (table[1:] + bias).reshape(side, -1))
        positions = self.op("Reshape", positions, np.array([-1, side, self.width]))
        positions = self.op("MatMul", self.input("columns", TensorProto.FLOAT, 2), positions)
        tokens = self.op("Add", tokens, self.op("Reshape", positions, np.array([1, -1, self.width])))

        one_per_image = self.op("Concat", self.op("Shape", tokens, end=1), np.array([1, 1]), axis=0)
        class_token = self.op("Expand", self.weights["embeddings.cls_token"] + table[0], one_per_image)
        return self.op("Concat", class_token, tokens, axis=1)

    def normed_linear(self, tokens: str, norm: str, *projections: str) -> str:
        """A layer norm and the projections that read it, sharing each channel's gain so that both quantise well."""
        gain, shift = self.affine(norm)
        weight, bias = (np.concatenate(parts) for parts in zip(*map(self.affine, projections), strict=True))
        kept = np.sqrt(np.linalg.norm(weight * gain, axis=0)) + 1e-9
        return self.linear(self.norm(tokens, kept, np.zeros_like(shift)), weight * gain / kept, bias + weight @ shift)

    def attention(self, queries: str, keys: str, values: str) -> str:
        """One head at a time, which keeps the scores in the cache and lets them be computed in int8."""
        heads = self.width // _HEAD_WIDTH
        if self.int8:  # the softmax ignores what all keys share, so no levels need be spent on their mean
            keys = self.op("Sub", keys, self.op("MatMul", self.op("Softmax", self.log_sizes), keys))
        keys = self.op("Transpose", keys, perm=[0, 2, 1])
        parts = zip(
            self.split(queries, heads, 2), self.split(keys, heads, 1), self.split(values, heads, 2), strict=True
        )
        mixed = [self.op("MatMul", self.op("Softmax", self.logits(query, key)), value) for query, key, value in parts]
        return self.op("Concat", *mixed, axis=2)

    def logits(self, queries: str, keys: str) -> str:
        """(batch, n, 64) by (batch, 64, n)."""
        temperature = np.array(_HEAD_WIDTH**-0.5)
        if not self.int8:
            return self.op("Add", self.op("MatMul", queries, self.op("Mul", keys, temperature)), self.log_sizes)
        keys = self.op("Reshape", keys, np.array([_HEAD_WIDTH, -1]))
        peak = self.op("Add", self.op("ReduceMax", self.op("Abs", keys), keepdims=0), np.array(1e-12))
        step = self.op("Mul", peak, np.array(1 / _WEIGHT_LEVELS))
        levels = self.op("QuantizeLinear", keys, step, np.array(0, np.int8))
        scale, bias = self.op("Mul", step, temperature), self.op("Reshape", self.log_sizes, np.array([-1]))
        return self.op("DynamicQuantizeMatMul", queries, levels, scale, "", bias, domain=_CONTRIB)

    def layer(self, tokens: str, name: str) -> str:
        projections = [f"{name}.attention.attention.{part}" for part in ("query", "key", "value")]
        mixed = self.attention(*self.split(self.normed_linear(tokens, f"{name}.norm1", *projections), 3, 2))
        tokens = self.residual(tokens, mixed, f"{name}.attention.output.dense", f"{name}.layer_scale1")
        hidden = self.normed_linear(tokens, f"{name}.norm2", f"{name}.mlp.fc1")
        hidden = self.op("FastGelu" if self.int8 else "Gelu", hidden, domain=_CONTRIB)
        return self.residual(tokens, hidden, f"{name}.mlp.fc2", f"{name}.layer_scale2")

    def residual(self, tokens: str, branch: str, projection: str, layer_scale: str) -> str:
        (weight, bias), scale = self.affine(projection), self.weights[f"{layer_scale}.lambda1"]
        return self.op("Add", tokens, self.linear(branch, weight * scale[:, None], bias * scale))
