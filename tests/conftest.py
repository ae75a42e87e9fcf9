import json
import os
import signal
import sys
from datetime import date
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import ggufcheck
from ggufcheck.commands import cli
from support import CASES, frozen
from support import hub as hubs
from support.recipe import build

settings.register_profile(
    "quick",
    max_examples=150,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=20_000, derandomize=False, deadline=5000
)
settings.load_profile("quick")

HIDDEN_PROGRAMS = ("llama-server", "llama-cli", "ollama", "nvidia-smi")


def pytest_addoption(parser):
    parser.addoption("--update-docs", action="store_true", help="write the present output into the manual")


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the user's token, table or database, or any host but its own."""
    for name in list(os.environ):
        if name.startswith(
            ("HF_", "HUGGING", "GGUFCHECK_", "TRANSFORMERS_", "LLAMA_", "MODEL_ENDPOINT", "OLLAMA_HOST")
        ) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    for name in (
        "XDG_DATA_HOME",
        "XDG_CACHE_HOME",
        "HF_HOME",
        "OLLAMA_MODELS",
        "LLAMA_CACHE",
        "LMSTUDIO_HOME",
    ):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("GGUFCHECK_DEBUG", "1")
    monkeypatch.setattr("ggufcheck.cells.report_builder.today", lambda: date.min)
    for module in ("http", "ranged"):
        monkeypatch.setattr(f"ggufcheck.sources.{module}.pause", lambda attempt: None)


@pytest.fixture(scope="session")
def bare_machine(tmp_path_factory):
    """Variables under which none of the developer's runtimes or GPU tools is found, by any process."""
    folders = []
    for folder in map(Path, os.get_exec_path()):
        if any(file.stem in HIDDEN_PROGRAMS for file in folder.glob("*")):
            others = tmp_path_factory.mktemp("bin")
            for file in folder.iterdir():
                if file.stem not in HIDDEN_PROGRAMS:
                    (others / file.name).symlink_to(file.absolute())
            folder = others
        folders.append(str(folder))
    modules = tmp_path_factory.mktemp("modules")
    (modules / "llama_cpp.py").touch()  # It hides llama-cpp-python, and has no library beside it.
    home = str(tmp_path_factory.mktemp("home"))
    sys.path.insert(0, str(modules))
    return {
        "PATH": os.pathsep.join(folders),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(modules), os.environ.get("PYTHONPATH")])),
        **dict.fromkeys(("HOME", "USERPROFILE", "APPDATA"), home),
    }


@pytest.fixture(autouse=True)
def this_machine(bare_machine, monkeypatch):
    """Every test runs on an idle machine with no runtime, no GPU and 1 TiB of RAM. Call this for another."""
    for name, value in bare_machine.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("ggufcheck.probe.devices._may_have_gpu", lambda: False)
    monkeypatch.setattr("ggufcheck.probe.devices.platform.machine", lambda: "x86_64")

    def describe(ram, available=None, swap=0):
        sizes = {"MemAvailable": available or ram, "SwapTotal": swap}
        monkeypatch.setattr("ggufcheck.memory.machine._physical_ram", lambda: ram)
        monkeypatch.setattr("ggufcheck.memory.machine._CONTAINER_LIMITS", ())
        monkeypatch.setattr("ggufcheck.memory.machine._memory_info", lambda: sizes)

    describe(1 << 40)
    return describe


@pytest.fixture
def frozen_table(monkeypatch):
    """A table with gaps and an end that no update moves."""
    yield from frozen.in_force(monkeypatch)


@pytest.fixture
def write(tmp_path):
    """Write a recipe, by default the tiny BPE model with changes, and give its path."""

    def write(name="model.gguf", base="tiny-bpe", **recipe):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        build({"base": base, **recipe} if base else recipe, path)
        return str(path)

    return write


@pytest.fixture(scope="session")
def real_header(tmp_path_factory):
    folder = tmp_path_factory.mktemp("headers")

    def path_of(name):
        if not (path := folder / f"{name}.gguf").exists():
            build(json.loads((CASES / "headers" / f"{name}.json").read_text("utf-8")), path)
        return str(path)

    return path_of


@pytest.fixture(scope="session")
def recipes():
    return {case["id"]: case["recipe"] for case in json.loads((CASES / "loads.json").read_text("utf-8"))}


@pytest.fixture
def judge():
    def judge(path, runtime="b9222", *flags, **options):
        report = ggufcheck.check([str(path)], [runtime], flags=flags, **options)
        assert not report.errors
        (result,) = report.results
        return result

    return judge


@pytest.fixture
def run():
    def run(*args):
        return CliRunner().invoke(cli, [str(arg) for arg in args], catch_exceptions=False)

    return run


@pytest.fixture
def db(tmp_path, monkeypatch):
    """The database that commands use unless they are told another."""
    monkeypatch.setenv("GGUFCHECK_DB", str(path := tmp_path / "models.db"))
    return path


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Start a loopback hub that serves tmp_path/hub, and point ggufcheck at it."""
    (tmp_path / "hub").mkdir()
    running = []

    def start(**options):
        running.append(hubs.serve(tmp_path / "hub", **options))
        url = running[-1].__enter__()
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("GGUFCHECK_OLLAMA_REGISTRY", url)
        return url

    yield start
    for server in running:
        server.__exit__(None, None, None)
