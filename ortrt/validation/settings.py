"""What to validate a model on, and how."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from ortrt.model.shapes import Profile, Shapes, spell_all
from ortrt.text import as_argument
from ortrt.validation import triton
from ortrt.worker.target import Interpreter, Target

Provider = Literal["tensorrt", "cuda", "cpu"]

DEFAULT_TIMEOUT = 1800.0
DEFAULT_CACHE_GB = 20.0
_PLAIN_FLAGS = (
    "reference reference_model calibration_table triton_config inputs expected rtol atol compare"
).split()


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Each field is the flag of `ortrt validate` with that name."""

    target: Target = field(default_factory=Interpreter.find)
    provider: Provider = "tensorrt"
    reference: Provider | None = None
    reference_target: Target | None = None
    reference_model: Path | None = None
    imports: Sequence[str] = ()
    timeout: float = DEFAULT_TIMEOUT
    jobs: int = 1

    fp16: bool = False
    bf16: bool = False
    int8: bool = False
    calibration_table: Path | None = None
    provider_options: Mapping[str, str] = field(default_factory=dict)
    triton_config: Path | None = None
    custom_ops: Sequence[Path] = ()
    plugins: Sequence[Path] = ()

    shapes: Shapes = field(default_factory=dict)
    profile: Profile | None = None
    inputs: str | None = None
    """A sample, a folder of samples, or "loader.py:function"."""
    expected: Path | None = None
    save_outputs: Path | None = None
    seed: int = 0

    rtol: float | None = None
    atol: float | None = None
    metrics: Sequence[str] = ()
    compare: str | None = None
    require_full: bool = False
    concurrency: int = 1
    io_binding: bool = False
    timing: bool = True
    """Has no flag: searches that run many trials turn it off."""
    judged: bool = True
    """Has no flag: a search for a crash needs no reference. Without one nothing passes."""

    cache: bool = True
    cache_dir: Path | None = None
    cache_gb: float = DEFAULT_CACHE_GB

    @property
    def reference_provider(self) -> Provider:
        """Another stack is compared on the same provider; the same stack on the next one down."""
        if self.reference:
            return self.reference
        if self.reference_target:
            return self.provider
        return "cuda" if self.provider == "tensorrt" else "cpu"

    @property
    def twins(self) -> bool:
        """Whether the model is compared with itself, on the same provider of the same stack."""
        another = self.reference_target or self.reference_model or self.expected
        return self.provider == self.reference_provider and not another

    @cached_property
    def served(self) -> triton.Config | None:
        """What `triton_config` says."""
        return triton.read(self.triton_config) if self.triton_config else None

    def command(self, name: str, model: Path, *more: str) -> str:
        """The `ortrt` command line that does `name` to `model` under these settings."""
        return shlex.join(["ortrt", name, as_argument(model), *self._flags(), *more])

    def _flags(self) -> Iterator[str]:
        if self.target != Interpreter.find():
            yield from self.target.flags
        for index, word in enumerate(self.reference_target.flags if self.reference_target else ()):
            yield word if index % 2 else word.replace("--", "--reference-")
        bounds = self.profile.bounds if self.profile else {}
        values: dict[str, Sequence[object]] = {
            "provider": [self.provider] if self.provider != "tensorrt" else [],
            "timeout": [f"{self.timeout:g}"] if self.timeout != DEFAULT_TIMEOUT else [],
            "concurrency": [self.concurrency] if self.concurrency > 1 else [],
            "seed": [self.seed] if self.seed else [],
            "import": self.imports,
            "provider-option": [f"{key}={value}" for key, value in self.provider_options.items()],
            "custom-ops": self.custom_ops,
            "plugin": self.plugins,
            "metric": self.metrics,
            "shape": [spell_all(self.shapes)] if self.shapes else [],
            **{f"{bound}-shapes": [spell_all(shapes)] for bound, shapes in bounds.items()},
        }
        for name in _PLAIN_FLAGS:
            values[name.replace("_", "-")] = [v for v in [getattr(self, name)] if v is not None]
        for flag, items in values.items():
            for item in items:
                yield from (f"--{flag}", str(item))
        for name in ("fp16", "bf16", "int8", "require_full", "io_binding"):
            if getattr(self, name):
                yield f"--{name.replace('_', '-')}"
