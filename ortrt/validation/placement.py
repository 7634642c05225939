"""Which provider ran what, from the nodes that executed."""

from collections.abc import Sequence

from ortrt.model import graph
from ortrt.model.load import Model
from ortrt.validation.options import NAMES
from ortrt.validation.results import Partition
from ortrt.validation.settings import Provider

Executed = Sequence[Sequence[str]]
"""The provider, operator and name of each node that ran."""

_SHORT = {name: short for short, name in NAMES.items()}
_ENGINE = "TRTKernel_"


def proves(executed: Executed, provider: Provider) -> bool:
    """Whether `provider` computed anything. Its copy kernels don't count."""
    if provider == "cpu":
        return all(name == NAMES["cpu"] for name, _, _ in executed)
    own = [operator for name, operator, _ in _computed(executed) if name == NAMES[provider]]
    return any(provider != "tensorrt" or operator.startswith(_ENGINE) for operator in own)


def partition(executed: Executed, provider: Provider, model: Model) -> Partition:
    elsewhere: dict[str, list[str]] = {}
    engines = 0
    for name, operator, node in _computed(executed):
        if name != NAMES[provider]:
            elsewhere.setdefault(_SHORT.get(name, name), []).append(f"{operator} {node}")
        engines += operator.startswith(_ENGINE)
    nodes = graph.count_nodes(model.proto)
    away = sum(map(len, elsewhere.values()))
    # Expanded functions can leave more nodes than the model had; an engine holds at least one.
    share = 1 - away / max(nodes, away + 1) if proves(executed, provider) else 0.0
    return Partition(engines=engines, nodes=nodes, elsewhere=elsewhere, coverage=round(share, 4))


def _computed(executed: Executed) -> Executed:
    return [node for node in executed if not node[1].startswith("Memcpy")]
