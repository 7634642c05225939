"""The files in ci/ and .github/: each by its own linter, and their scripts by running them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests import models
from tests.conftest import ROOT
from tests.diagnosis.conftest import uv_cache  # noqa: F401
from tests.gate.conftest import ONLY_DET, program

BIN = Path(sys.executable).parent
ACTION = yaml.safe_load((ROOT / "ci/github/action.yml").read_text())
GITLAB = yaml.safe_load((ROOT / "ci/gitlab-ci.yml").read_text())
SCHEMA = "check-jsonschema --builtin-schema"


@pytest.fixture
def run(tmp_path, cli_env, uv_cache):  # noqa: F811
    def execute(*command, code=0, cwd=tmp_path, **env):
        env = cli_env | {"PATH": f"{BIN}{os.pathsep}{cli_env['PATH']}"} | env
        done = subprocess.run(
            command,
            cwd=cwd,
            env={name: str(value) for name, value in env.items()} | {"UV_CACHE_DIR": uv_cache},
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    return execute


@pytest.fixture
def project(configure):
    folder = configure('provider = "cpu"\nmodels = ["dense.onnx", "other.onnx"]')
    models.dense(folder / "other.onnx", seed=1, batch=2)
    return folder


@pytest.fixture
def repository(tmp_path_factory, run):
    """The package as it is on disk, in a git repository."""
    folder = tmp_path_factory.mktemp("ortrt")
    shutil.copytree(ROOT / "ortrt", folder / "ortrt", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml"):
        shutil.copy(ROOT / name, folder)
    commit = "git -c user.name=test -c user.email=test@example.com commit -qm test"
    run("sh", "-ec", f"git init -q; git add .; {commit}", cwd=folder)
    return folder


@pytest.mark.parametrize(
    "command",
    [
        f"{SCHEMA} vendor.github-actions ci/github/action.yml",
        f"{SCHEMA} vendor.gitlab-ci ci/gitlab-ci.yml",
        "check-jsonschema --check-metaschema docs/ortrt.schema.json",
        "kubernetes-validate --strict -k 1.29 ci/kubernetes.yaml",
        "pre-commit validate-manifest .pre-commit-hooks.yaml",
        "pre-commit validate-config ci/pre-commit-config.yaml",
    ],
)
def test_schema(run, command):
    run(*command.split(), cwd=ROOT)


def test_workflows_and_their_use_of_the_action(run, tmp_path):
    """actionlint checks the inputs of an action only if it is a local one."""
    program("shellcheck")
    shutil.copytree(ROOT / ".github", tmp_path / ".github")
    shutil.copytree(ROOT / "ci", tmp_path / "ci")
    fleet = (ROOT / "ci/github/fleet.yml").read_text()
    local = fleet.replace("OWNER/ortrt/ci/github@main", "./ci/github")
    assert local != fleet
    (tmp_path / ".github/workflows/fleet.yml").write_text(local)
    run("git", "init", "-q")
    run(program("actionlint"))


def test_the_fleet_s_matrix_has_what_its_jobs_read(run, tmp_path):
    jobs = yaml.safe_load((ROOT / "ci/github/fleet.yml").read_text())["jobs"]
    script = jobs["plan"]["steps"][-1]["run"].replace('uvx --from "$ORTRT_SOURCE" ', "")
    run("bash", "-ec", script, GITHUB_OUTPUT="output")
    stacks = json.loads((tmp_path / "output").read_text().removeprefix("stacks="))["include"]
    assert len({stack["name"] for stack in stacks}) == len(stacks) > 1
    assert all(stack["python"] and "onnxruntime-gpu==" in stack["requirements"] for stack in stacks)


def test_the_action_installs_ortrt_apart_and_runs_it(run, project, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("runner")
    scripts = {step["id"]: step["run"] for step in ACTION["runs"]["steps"] if "run" in step}

    def step(name, code=0, **env):
        (temporary / "step.sh").write_text(scripts[name])
        run(program("shellcheck"), "--shell=bash", temporary / "step.sh")
        files = {"GITHUB_OUTPUT": temporary / name, "GITHUB_ACTION_PATH": ROOT / "ci/github"}
        env |= {"RUNNER_TEMP": temporary, "SHARD": "2/2", "PYTHONPATH": "", **files}
        run("bash", "-eo", "pipefail", temporary / "step.sh", code=code, **env)
        return dict(line.split("=") for line in (temporary / name).read_text().splitlines())

    outputs = step("install", NAME="my stack")
    assert outputs["id"] == "my-stack.2-of-2"
    engines = temporary / "ortrt-engines/engines-v1/key"
    engines.mkdir(parents=True)
    (engines / "manifest.json").write_text("{}")
    inputs = {"CONFIG": ".", "PYTHON": "", "BASELINE": "", "NO_GPU": "false"}
    assert step("gate", REPORTS=outputs["reports"], **inputs)["engines"]
    report = json.loads(Path(outputs["reports"], "report.json").read_text())
    assert [(r["model"], r["verdict"]) for r in report["results"]] == [("other.onnx", "pass")]
    assert sorted(os.listdir(outputs["reports"])) == ["junit.xml", "report.html", "report.json"]
    step("gate", code=2, REPORTS=outputs["reports"], **inputs | {"BASELINE": "none.json"})


def test_gitlab_installs_from_a_git_url_and_merges(run, project, repository):
    lines = list(GITLAB[".ortrt"]["before_script"])
    for index in (1, 2):
        lines += [f"CI_NODE_INDEX={index}", *GITLAB["ortrt"]["script"]]
    variables = {
        "ORTRT_SOURCE": f"git+{repository.as_uri()}",
        "ORTRT_FLAGS": GITLAB["ortrt"]["variables"]["ORTRT_FLAGS"],
    }
    script = "\n".join(lines + GITLAB["ortrt-report"]["script"])
    run("sh", "-ec", script, CI_NODE_TOTAL=2, TMPDIR=project, PYTHONPATH="", **variables)
    report = json.loads((project / "ortrt-report/report.json").read_text())
    assert (report["verdict"], len(report["results"])) == ("passed", 2)
    assert (project / GITLAB["ortrt-report"]["artifacts"]["reports"]["junit"]).is_file()


def test_the_last_pod_of_the_job_merges(run, project):
    _, job = yaml.safe_load_all((ROOT / "ci/kubernetes.yaml").read_text())
    [container] = job["spec"]["template"]["spec"]["containers"]
    assert container["env"][0] == {"name": "SHARDS", "value": str(job["spec"]["completions"])}
    for index in (1, 0):
        assert not (project / "run/merged").exists()
        run(*container["command"], SHARDS=2, REPORTS="run", JOB_COMPLETION_INDEX=index)
    assert json.loads((project / "run/merged/report.json").read_text())["verdict"] == "passed"


@pytest.mark.slow
def test_the_hook_stops_a_model_that_tensorrt_can_not_take(run, configure, repository):
    models.save(configure('models = ["det.onnx"]') / "det.onnx", ONLY_DET)
    run("sh", "-ec", "git init -q; git add det.onnx ortrt.toml")
    out = run("pre-commit", "try-repo", repository, "ortrt", code=1, PYTHONPATH="")
    assert "error[unsupported-op]" in out
