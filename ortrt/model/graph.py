"""Ways through a graph: its values, its nodes and their subgraphs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from ortrt.model.proto import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

Dimension = int | str | None
"""A size, the name of a dynamic one, or None for a dynamic one with no name."""

_TYPE_NAMES = {"float": "float32", "double": "float64"}


class Value(msgspec.Struct, frozen=True):
    """An input or an output, as the model declares it."""

    name: str
    dtype: str
    """NumPy's name for the element type, or else ONNX's in lower case."""
    shape: tuple[Dimension, ...] | None
    """None if not even the rank is declared."""
    kind: str = "tensor"
    """Or "sequence", "optional", "map" or "sparse_tensor"; then the rest describes an element."""

    @property
    def dynamic(self) -> bool:
        return self.shape is None or not all(isinstance(size, int) for size in self.shape)

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if s is None else s for s in self.shape]
        tensor = f"{self.dtype}[{','.join(map(str, sizes))}]"
        return tensor if self.kind == "tensor" else f"{self.kind} of {tensor}"


def type_name(element_type: int) -> str:
    if element_type not in TensorProto.DataType.values():
        return f"type {element_type}"
    name = TensorProto.DataType.Name(element_type).lower()
    return _TYPE_NAMES.get(name, name)


def value(info: ValueInfoProto) -> Value:
    declared = info.type
    kind = (declared.WhichOneof("value") or "tensor").removesuffix("_type")
    while (field := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, field).elem_type
    tensor = declared.tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    known = tensor.HasField("shape")
    return Value(info.name, type_name(tensor.elem_type), shape if known else None, kind)


def inputs(graph: GraphProto) -> list[Value]:
    """What a caller must feed. Old exporters list the weights as inputs too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {sparse.values.name for sparse in graph.sparse_initializer}
    return [value(info) for info in graph.input if info.name not in weights]


def outputs(graph: GraphProto) -> list[Value]:
    return [value(info) for info in graph.output]


def domain_name(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opset(model: ModelProto, domain: str = "") -> int:
    """0 if the model does not import the domain."""
    imports = (entry for entry in model.opset_import if domain_name(entry.domain) == domain)
    return max((entry.version for entry in imports), default=0)


def copied(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for entry in node.attribute:
        if entry.HasField("g"):
            yield entry.g
        yield from entry.graphs


def walk(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, each followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """The nodes of the graph, of its subgraphs and of the model's functions."""
    for body in (model.graph.node, *(function.node for function in model.functions)):
        yield from walk(body)


def count_nodes(model: ModelProto) -> int:
    """Those that a provider could run, which a Constant is not."""
    return sum(node.op_type != "Constant" for node in all_nodes(model))


def tensor_names(graph: GraphProto) -> set[str]:
    """The graph's inputs, weights and computed tensors."""
    return {
        *producers(graph),
        *(each.name for each in graph.input),
        *(t.name for t in graph.initializer),
    }


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for node in all_nodes(model):
        yield from (entry.t for entry in node.attribute if entry.HasField("t"))
        for graph in subgraphs(node):
            yield from graph.initializer


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and what its subgraphs take from the graph around it."""
    names = list(node.input)
    for graph in subgraphs(node):
        own = {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(o.name for o in graph.output)) if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def producers(graph: GraphProto) -> dict[str, NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def consumers(graph: GraphProto) -> dict[str, list[tuple[NodeProto, int]]]:
    """For each tensor, the nodes that take it, in subgraphs too, and as which input."""
    users = defaultdict(list)
    for node in walk(graph.node):
        for position, name in enumerate(node.input):
            users[name].append((node, position))
    return dict(users)


def downstream(graph: GraphProto, source: Callable[[NodeProto], bool]) -> dict[str, NodeProto]:
    """Each tensor whose values depend on a `source` node, with that node."""
    tainted: dict[str, NodeProto] = {}
    for node in graph.node:
        origins = [inner for inner in walk([node]) if source(inner)]
        if tainted and node.op_type not in ("Shape", "Size"):
            origins += [tainted[name] for name in reads(node) if name in tainted]
        if origins:
            tainted.update(dict.fromkeys(node.output, origins[0]))
    tainted.pop("", None)
    return tainted


def constants(graph: GraphProto) -> dict[str, TensorProto]:
    """The initializers and the values of Constant nodes, in subgraphs too."""
    found = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and node.output:
            entry = node.attribute[0]
            if (tensor := _constant(entry)) is not None:
                found[node.output[0]] = tensor
        for inner in subgraphs(node):
            found |= constants(inner)
    return found


def _constant(entry: AttributeProto) -> TensorProto | None:
    whole, real = TensorProto.INT64, TensorProto.FLOAT
    match entry.name:
        case "value":
            return entry.t
        case "value_int":
            return TensorProto(data_type=whole, int64_data=[entry.i])
        case "value_ints":
            return TensorProto(data_type=whole, dims=[len(entry.ints)], int64_data=entry.ints)
        case "value_float":
            return TensorProto(data_type=real, float_data=[entry.f])
        case "value_floats":
            return TensorProto(data_type=real, dims=[len(entry.floats)], float_data=entry.floats)
    return None


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    """A number, a text, a tensor, or a list of numbers or texts."""
    for entry in node.attribute:
        if entry.name == name:
            values = {
                AttributeProto.INT: entry.i,
                AttributeProto.FLOAT: entry.f,
                AttributeProto.STRING: entry.s.decode(errors="replace"),
                AttributeProto.TENSOR: entry.t,
                AttributeProto.INTS: list(entry.ints),
                AttributeProto.FLOATS: list(entry.floats),
                AttributeProto.STRINGS: [text.decode(errors="replace") for text in entry.strings],
            }
            return values.get(entry.type, default)
    return default


def label(node: NodeProto) -> str:
    """How a node is named to people: names are optional, and outputs are not."""
    return f"{node.op_type} {node.name or next(iter(node.output), '')}".rstrip()
