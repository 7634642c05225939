"""Has the real TensorRT read each engine of a cache."""

from dataclasses import replace
from pathlib import Path

from ortrt.finding import Finding
from ortrt.model.load import Model
from ortrt.model.proto import ModelProto
from ortrt.repair.engines import context
from ortrt.stack import options as known
from ortrt.validation import faults
from ortrt.validation.results import Stack
from ortrt.validation.settings import Settings
from ortrt.validation.side import Side
from ortrt.validation.workers import Workers
from ortrt.worker.faults import Fault, Raised


class Loader:
    """`folder` is a copy of the cache."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings, self._folder = replace(settings, provider="tensorrt"), folder
        plugins = {path.absolute().parent for path in (*settings.plugins, *settings.custom_ops)}
        self._workers = Workers(self._settings, [folder, *plugins])
        self._options = {k: v for k, v in settings.provider_options.items() if k == "device_id"}
        self.stack: Stack | None = None
        self.problems: list[Finding] = []
        """Why TensorRT could not be opened."""

    def close(self) -> None:
        self._workers.stop()

    @property
    def able(self) -> bool:
        """Whether this ONNX Runtime takes an engine with no model."""
        return bool(
            self.stack and known.has(self.stack.ort, "tensorrt", "trt_ep_context_file_path")
        )

    def start(self) -> None:
        side = self._side(context.loader("none.engine"))
        try:
            side.open().result()
        except Fault as fault:
            if not side.stack:
                self.problems = faults.explain(fault, side, None, self._settings)
            self._recover(side, fault)
        self.stack = side.stack

    def refusal(self, name: str) -> Finding | None:
        side = self._side(context.loader(name))
        try:
            side.open().result()
            side.release().result()
        except Fault as fault:
            cause = faults.explain(fault, side, None, self._settings)[0]
            self._recover(side, fault)
            return cause
        return None

    def _side(self, proto: ModelProto) -> Side:
        model = Model(self._folder / "context.onnx", proto)
        model.path.write_bytes(proto.SerializeToString())
        return Side(self._workers.get("tested"), model, "tensorrt", self._options, self._settings)

    def _recover(self, side: Side, fault: Fault) -> None:
        if isinstance(fault, Raised):
            side.runner.fault = None
        else:
            self._workers.drop("tested")
