"""Validates model after model in warm workers, and blames each fault on the right one.

with Bench(settings, models) as bench:
    results = [bench.validate(model) for model in models]
    bench.finish()  # amends the results whose worker does not exit cleanly
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ortrt.finding import Finding, InputError, Kind, Severity
from ortrt.validation import cache, options
from ortrt.validation.results import Result, Verdict
from ortrt.validation.settings import Settings
from ortrt.validation.workers import Workers
from ortrt.worker.faults import Fault

if TYPE_CHECKING:
    from ortrt.validation.side import Side
    from ortrt.validation.trial import Resize, Trial


class Bench:
    """One job's workers. They start at once, and warm up while ortrt reads the first model."""

    def __init__(
        self,
        settings: Settings,
        files: Iterable[Path] = (),
        slot: int = 0,
        progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """A container sees only the folders of `files`, and those that `settings` name."""
        self._settings, self._slot, self._progress = options.checked(settings), slot, progress
        self._exits = contextlib.ExitStack()
        self._store = self._engine_store()
        self._workers = Workers(self._settings, _folders(self._settings, files, self._store))
        self._exits.callback(self._workers.stop)
        self._served: list[tuple[Path, Settings, Result]] = []
        self._last: Trial | None = None
        self._side: Side | None = None
        self._workers.get("tested")
        if settings.judged and not settings.expected:
            self._workers.get("reference")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def validate(self, model: Path, settings: Settings | None = None) -> Result:
        """`settings` must keep the bench's targets, providers, imports and plugins.

        Raises InputError if the model, or what is said of it, can't be read.
        """
        settings = options.checked(settings) if settings else self._settings
        used = {role for role, runner in self._workers.running.items() if runner.models}
        result = self._once(model, settings)
        if (fault := self._fault_in(used)) is not None:
            self._workers.drop("tested", "reference")
            result = self._once(model, settings)
            if self._fault_in(used) is None:
                result.findings.append(_not_confirmed(fault))
        if self._last:  # a trial refers to itself, so its samples would wait for the collector
            self._last.kept, self._last.recent = [], []
        self._record(model, settings, result)
        return result

    def attempt(self, model: Path, settings: Settings) -> tuple[Result, Trial | None]:
        """One trial as it comes, for a search that confirms only what it ends with."""
        result = self._once(model, settings)
        self._record(model, settings, result)
        del self._served[:-1]
        return result, self._last

    def warm(self, *, fresh: bool = False) -> None:
        """Wait for a tested worker that has its provider open; if `fresh`, one with no past."""
        from ortrt.validation.side import start_provider

        if fresh and self._workers.get("tested").models:
            self._workers.drop("tested")
        runner, settings = self._workers.get("tested"), self._settings
        device = settings.provider_options.get("device_id")
        # A fault stays with the runner, and the next trial reports it.
        runner.later(
            lambda: start_provider(runner, settings.provider, device, settings, self._slot)
        ).exception()

    def finish(self) -> None:
        """Let the tested worker exit. If it crashes, amend the results of the models to blame."""
        served, self._served = self._served, []
        runner = self._workers.running.get("tested")
        exiting = runner.close() if served and runner else None
        self._workers.drop("reference")
        if not exiting:
            return
        try:
            exiting.result()
        except Fault as fault:
            self._workers.drop("tested")
            if len(served) == 1 and self._side:
                _blame(*served[0][1:], self._side, fault)
                return
            for model, settings, result in served:
                alone = self.validate(model, replace(settings, save_outputs=None))
                self.finish()
                if alone.phase != "teardown":
                    continue
                for name in ("verdict", "phase", "signal", "findings"):
                    setattr(result, name, getattr(alone, name))
            if not any(result.phase == "teardown" for *_, result in served):
                served[-1][2].findings.append(_not_confirmed(fault))
        finally:
            self._workers.drop("tested")

    def _record(self, model: Path, settings: Settings, result: Result) -> None:
        """Note a model that the tested worker survived, in case it crashes as it exits."""
        if self._last and "tested" in self._workers.running:
            self._served.append((model, settings, result))
            self._side = self._last.tested

    def _fault_in(self, roles: Iterable[str]) -> Fault | None:
        trial = self._last
        faults = {"tested": trial.fault, "reference": trial.reference_fault} if trial else {}
        if faults.get("tested"):
            del faults["reference"]
        return next(filter(None, map(faults.get, roles)), None)

    def _once(self, path: Path, settings: Settings, resize: Resize | None = None) -> Result:
        # Imported here, so that the workers start before NumPy and protobuf are loaded.
        from ortrt.model.load import load
        from ortrt.validation import conclusion, preflight, saving, signature
        from ortrt.validation.trial import Resize, Trial

        self._last = None
        model = load(path)
        old = load(settings.reference_model) if settings.reference_model else model
        preflight.check(model, settings)
        if changed := signature.changed(model, old):
            return Result(
                model=str(path), verdict=Verdict.MISMATCH, phase="session", findings=[changed]
            )
        if refused := preflight.refused_by_triton(model, settings):
            return Result(
                model=str(path), verdict=Verdict.ERROR, phase="session", findings=[refused]
            )
        if not (runner := self._workers.running.get("tested")) or not runner.models:
            self._served.clear()

        def progress(step: str) -> None:
            self._progress(f"{path.name}: {step}")

        trial = self._last = Trial((model, old), settings, self._workers, progress, resize)
        out = settings.save_outputs
        saver = saving.Saver(out, trial.cases.generated) if out else None
        try:
            trial.run(self._slot, self._store, saver)
            result = conclusion.conclude(trial)
            if saver and not trial.fault and result.verdict is not Verdict.FALLBACK:
                saver.keep()
        except Resize as again:
            return self._once(path, settings, again)
        except InputError:
            self._workers.drop("tested", "reference", "user")
            raise
        finally:
            if saver:
                saver.discard()
        return result

    def _engine_store(self) -> Path | None:
        """Without a cache the engines still go to a folder, where rebuilds can be seen."""
        settings = self._settings
        if "tensorrt" not in (settings.provider, settings.reference_provider):
            return None
        if settings.cache:
            try:
                cache.folder(settings).mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryDirectory(prefix="work-", dir=cache.folder(settings)).cleanup()
            except OSError as error:
                raise InputError(
                    f"the engine cache {cache.folder(settings)} can't be written: {error.strerror}",
                    fix=["# name another folder with --cache-dir, or add --no-cache"],
                ) from None
            return cache.folder(settings)
        return Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="ortrt-")))


def _folders(settings: Settings, files: Iterable[Path], store: Path | None) -> list[Path]:
    functions = [text.rpartition(":")[0] for text in (settings.inputs, settings.compare) if text]
    named: list[str | Path] = [*files, *settings.custom_ops, *settings.plugins, *functions]
    named += [path for path in (settings.reference_model, settings.calibration_table) if path]
    # A link's target counts too: model hubs keep their files behind links.
    paths = [
        Path(find(p))
        for p in named
        if os.path.exists(p)
        for find in (os.path.abspath, os.path.realpath)
    ]
    folders = {path if path.is_dir() else path.parent for path in paths}
    if os.path.isdir(own_cache := settings.provider_options.get("trt_engine_cache_path", "")):
        folders.add(Path(os.path.abspath(own_cache)))
    return sorted(folders | ({store} if store else set()))


def _blame(settings: Settings, result: Result, side: Side, fault: Fault) -> None:
    from ortrt.validation import conclusion, faults

    causes = faults.explain(fault, side, None, settings)
    conclusion.record_fault(result, fault, [*causes, *result.findings])


def _not_confirmed(fault: Fault) -> Finding:
    return Finding(
        kind=Kind.CRASH,
        severity=Severity.WARNING,
        summary=f"a worker that had run other models failed ({fault}), and a fresh one did not",
        evidence=[f"phase: {fault.phase}", *fault.log.splitlines()[-6:]],
        fix=["# if these models share a process in production, give each a process of its own"],
    )
