"""ortrt.session(), mostly as a file that was copied into a service."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from ortrt.runtime import session as module
from tests import gpu_models, models

PRELUDE = """
import json, numpy as np, onnxruntime
from copied import session, SessionError
def attempt(work):
    try:
        return work()
    except SessionError as error:
        return [error.kind, str(error)]
x = np.random.RandomState(0).randn(2, 64).astype("float32")
"""


@pytest.fixture
def service(tmp_path):
    """Runs a program with no ortrt and no library path, and returns its value of `answer`."""
    shutil.copy(module.__file__, tmp_path / "copied.py")

    def run(environment, program):
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        own = ":".join(folder for folder in folders if not folder.startswith(str(environment)))
        done = subprocess.run(
            [f"{environment}/bin/python", "-c", f"{PRELUDE}{program}\nprint(json.dumps(answer))"],
            cwd=tmp_path,
            env={"LD_LIBRARY_PATH": own, "HOME": str(tmp_path), "ORT_DISABLE_TELEMETRY": "1"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def test_the_cpu_wheel_raises(service, tmp_path):
    models.dense(tmp_path / "m.onnx")
    kind, _ = service(sys.prefix, "answer = attempt(lambda: session('m.onnx'))")
    assert kind == "provider-unavailable"


def test_missing_libraries_raise_with_tensorrt_first(service, bare_gpu_ort, tmp_path):
    models.dense(tmp_path / "m.onnx")
    kind, text = service(bare_gpu_ort, "answer = attempt(lambda: session('m.onnx', fp16=True))")
    assert kind == "missing-library"
    assert text.startswith("[missing-library] libnvinfer.so.10")
    assert "ortrt doctor" in text


def test_an_options_file_of_format_1_opens():
    stored = Path(__file__).parent / "format-1/options.json"
    assert module._read_options(stored) == {"trt_min_subgraph_size": "2"}


def test_the_cache_follows_external_weights_and_drops_a_damaged_archive(tmp_path):
    def engines(seed):
        model = onnx.load(models.dense(tmp_path / "inline.onnx", seed))
        (tmp_path / "w.bin").unlink(missing_ok=True)
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
        return module._Engines(tmp_path / "m.onnx", {"device_id": "0"}, [], tmp_path / "cache")

    def held(cache):
        return os.listdir(cache.options["trt_engine_cache_path"])

    first = engines(1)
    with open(f"{first.options['trt_engine_cache_path']}/a.engine", "w") as file:
        file.write("engine")
    first.keep()
    assert (held(engines(1)), held(engines(2))) == (["a.engine"], [])
    [archive] = tmp_path.glob("cache/*/*.zip")
    archive.write_bytes(archive.read_bytes().replace(b"a.engineengine", b"a.engineENGINE"))
    assert held(engines(1)) == []


@pytest.mark.gpu
def test_on_real_tensorrt(service, trt8, tmp_path):
    for seed in (1, 2):
        models.dense(tmp_path / str(seed) / "model.onnx", seed)
    gpu_models.only_det(tmp_path / "det.onnx")
    stored = {"format_version": 1, "provider_options": {"trt_builder_optimization_level": "1"}}
    (tmp_path / "options.json").write_text(json.dumps(stored))
    program = """
profile = {"x": ((1, 64), (2, 64), (4, 64))}
paths = ["1/model.onnx", "2/model.onnx", "1/model.onnx"]
made = [session(path, profile=profile, options="options.json") for path in paths]
plain = [onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in paths]
answer = {
    "real": all(isinstance(each, onnxruntime.InferenceSession) for each in made),
    "errors": [float(abs(a.run(None, {"x": x})[0] - b.run(None, {"x": x})[0]).max())
               for a, b in zip(made, plain)],
    "lazy": session(paths[0]).run(None, {"x": x})[0].shape,
    "outside": attempt(lambda: made[0].run(None, {"x": np.tile(x, (4, 1))}))[0],
    "det": attempt(lambda: session("det.onnx"))[0],
    "option": attempt(lambda: session(paths[0], options={"trt_fp16_enable": 1}))[0],
}"""
    answer = service(trt8.path, program)
    assert max(answer.pop("errors")) < 5e-3
    assert answer == {
        "real": True,
        "lazy": [2, 32],
        "outside": "profile-error",
        "det": "unsupported-op",
        "option": "bad-option",
    }
    assert len(list(tmp_path.glob(".cache/ortrt/sessions-v1/*.zip"))) == 3
