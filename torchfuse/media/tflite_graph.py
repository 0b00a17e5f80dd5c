"""Read the face detector's TensorFlow Lite file as a list of steps with dense NumPy weights."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tflite

_OPTIONS = {
    "CONV_2D": tflite.Conv2DOptions,
    "DEPTHWISE_CONV_2D": tflite.DepthwiseConv2DOptions,
    "ADD": tflite.AddOptions,
}
_DTYPES = {tflite.TensorType.FLOAT16: "<f2", tflite.TensorType.FLOAT32: "<f4", tflite.TensorType.INT32: "<i4"}
_INDEX_VECTORS = {
    tflite.SparseIndexVector.Int32Vector: tflite.Int32Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
}


class Step(NamedTuple):
    kind: str
    inputs: list[int]  # of activations, by tensor number
    constants: list[np.ndarray]
    output: int
    stride: int
    relu: bool


class Graph(NamedTuple):
    steps: list[Step]
    source: int
    outputs: list[int]


def read(path: Path) -> Graph:
    model = tflite.Model.GetRootAs(path.read_bytes())
    graph = model.Subgraphs(0)
    tensors = {i: graph.Tensors(i) for i in range(graph.TensorsLength())}
    constants = {i: _dense(model, t) for i, t in tensors.items() if model.Buffers(t.Buffer()).DataLength()}
    steps = []
    for operator in map(graph.Operators, range(graph.OperatorsLength())):
        kind = tflite.opcode2name(model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        inputs, output = operator.InputsAsNumpy().tolist(), operator.Outputs(0)
        if kind in ("DENSIFY", "DEQUANTIZE"):
            constants[output] = constants[inputs[0]]
            continue
        options = _table(_OPTIONS[kind], operator.BuiltinOptions()) if kind in _OPTIONS else None
        stride = options.StrideH() if options and kind != "ADD" else 1
        relu = bool(options and options.FusedActivationFunction() == tflite.ActivationFunctionType.RELU)
        fixed = [constants[i] for i in inputs if i in constants]
        steps.append(Step(kind, [i for i in inputs if i not in constants], fixed, output, stride, relu))
    return Graph(steps, graph.Inputs(0), graph.OutputsAsNumpy().tolist())


def _table(kind: Any, table: Any) -> Any:
    typed = kind()
    typed.Init(table.Bytes, table.Pos)
    return typed


def _dense(model: Any, tensor: Any) -> np.ndarray:
    values = model.Buffers(tensor.Buffer()).DataAsNumpy().view(_DTYPES[tensor.Type()])
    shape, sparsity = tensor.ShapeAsNumpy(), tensor.Sparsity()
    if sparsity is None:
        return values.reshape(shape)
    last = sparsity.DimMetadata(len(shape) - 1)  # compressed sparse rows, on this axis alone
    starts = _table(_INDEX_VECTORS[last.ArraySegmentsType()], last.ArraySegments()).ValuesAsNumpy()
    columns = _table(_INDEX_VECTORS[last.ArrayIndicesType()], last.ArrayIndices()).ValuesAsNumpy()
    dense = np.zeros((len(starts) - 1, shape[-1]), values.dtype)
    dense[np.repeat(np.arange(len(dense)), np.diff(starts)), columns] = values
    return dense.reshape(shape)
