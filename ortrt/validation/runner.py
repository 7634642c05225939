"""One provider in a warm worker. Calls return futures, so that two providers work side by side."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ortrt.worker.faults import Fault
from ortrt.worker.supervisor import Worker
from ortrt.worker.target import Target

_T = TypeVar("_T")
_KEPT_LOG = 1 << 19


class Runner:
    def __init__(
        self,
        target: Target,
        imports: Sequence[str],
        env: Mapping[str, str],
        shared: Sequence[Path],
        timeout: float,
    ) -> None:
        self.target, self.timeout = target, timeout
        self.fault: Fault | None = None
        """The first fault. The runner is of no use after it."""
        self.log = ""
        self.models = 0
        self.stacks: dict[str, Any] = {}
        """What the worker reported for each provider that it has opened."""
        self._worker = Worker(target, env=env, shared=shared)
        self._thread = ThreadPoolExecutor(1)
        self.versions = self.submit("modules.load", names=[*imports, "onnxruntime"])

    def later(self, work: Callable[[], _T]) -> Future[_T]:
        """Do `work` on this runner's thread, where it may `call`."""
        return self._thread.submit(work)

    def submit(self, probe: str, **arguments: Any) -> Future[Any]:
        return self.later(lambda: self.call(probe, **arguments))

    def call(self, probe: str, **arguments: Any) -> Any:
        if self.fault:
            raise self.fault
        try:
            result = self._worker.call(probe, timeout=self.timeout, **arguments)
        except Fault as fault:
            self.fault = fault
            raise
        if len(self.log) < _KEPT_LOG:
            self.log += self._worker.log
        return result

    def close(self) -> Future[None]:
        """Exit as a program would. The future raises a Fault if that goes wrong."""
        return self.later(lambda: self._worker.close(self.timeout))

    def kill(self) -> None:
        self._worker.kill()
        self._thread.shutdown(wait=False)
