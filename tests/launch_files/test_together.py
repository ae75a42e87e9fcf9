"""Entries that run together share the machine, and see only the cards that they are given."""

import json

import pytest

import ggufcheck
from ggufcheck.memory.amounts import Machine
from ggufcheck.memory.cards import visible_cards
from ggufcheck.run.check import check_command

IMAGE = "ghcr.io/ggml-org/llama.cpp:server-cuda-b9222"
FLAGS = "-ngl 99 -fa on -c 1048576 -np 1"
"""With a context so long that the cache is most of what the tiny model needs."""


@pytest.fixture
def need(write):
    """The bytes that one launch needs on a GPU."""
    (result,) = ggufcheck.check(write("m.gguf"), "b9222", flags=FLAGS, vram="999G").results
    return result.memory.devices[0].total


@pytest.fixture
def check(need, tmp_path):
    """Check a file on cards that each hold so many launches, and give the verdicts' first letters."""

    def check(name, body, cards=(1.5,), **options):
        (tmp_path / name).write_text(body if isinstance(body, str) else json.dumps(body))
        vram = [int(need * card) for card in cards]
        report = ggufcheck.check(tmp_path / name, "b9222", vram=vram, **options)
        return "".join(result.verdict[0] for result in report.results)

    return check


def swap(environments=((), (), ()), **more):
    command = f"llama-server --port ${{PORT}} -m m.gguf {FLAGS}"
    return {
        "models": {name: {"cmd": command, "env": env} for name, env in zip("abc", environments, strict=True)}
    } | more


def service(**more):
    return {"image": IMAGE, "volumes": ["./:/m"], "command": f"-m /m/m.gguf {FLAGS}"} | more


def reserving(**request):
    return {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"], **request}]}}}


TOGETHER = {"g": {"swap": False, "members": ["a", "b"]}}


@pytest.mark.parametrize(
    ("more", "cards", "expected"),
    [
        ({}, 1.5, "ooo"),
        ({"groups": {"g": {"members": ["a", "b"]}}}, 1.5, "ooo"),
        ({"groups": TOGETHER}, 1.5, "wfo"),
        ({"groups": TOGETHER}, 2.5, "ooo"),
        ({"routing": {"router": {"settings": {"groups": TOGETHER}}}}, 1.5, "wfo"),
        ({"groups": {"g": {"persistent": True, "members": ["a"]}}}, 1.5, "off"),
        ({"groups": {"g": {"persistent": True, "members": ["a"]}}}, 2.5, "ooo"),
        ({"groups": {"g": {"exclusive": False, "members": ["c"]}}}, 1.5, "oof"),
        ({"matrix": {"sets": {"s": "a | b | c"}}}, 1.5, "ooo"),
        ({"matrix": {"sets": {"s": "a & c | b"}}}, 1.5, "wof"),
        ({"matrix": {"vars": {"v": "c"}, "sets": {"s": "+t & v", "t": "a | b"}}}, 1.5, "wwf"),
        ({"matrix": {"sets": {"s": "(a | b) & c"}}}, 2.5, "ooo"),
        ({"matrix": {"sets": {"s": "a & b & c"}}}, 2.5, "wwf"),
    ],
)
def test_llama_swaps_groups_and_matrix(check, more, cards, expected):
    assert check("config.yaml", swap(**more), [cards]) == expected


@pytest.mark.parametrize(("second", "expected"), [("1", "ooo"), ("0", "wfo")])
def test_only_entries_on_the_same_card_share_it(check, second, expected):
    environments = (["CUDA_VISIBLE_DEVICES=0"], [f"CUDA_VISIBLE_DEVICES={second}"], [])
    assert check("config.yaml", swap(environments, groups=TOGETHER), (1.5, 1.5)) == expected


def test_presets_that_load_on_start_up(check):
    shared = "[*]\nm = m.gguf\nngl = 99\nfa = on\nc = 1048576\nnp = 1\n"
    assert check("a.ini", shared + "[a]\nload-on-startup = true\n[b]\n[c]\nload-on-startup = on\n") == "wof"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"deploy": reserving(device_ids=["0"])}, {"deploy": reserving(device_ids=["1"])}, "oo"),
        ({"deploy": reserving(device_ids=["0"])}, {"deploy": reserving(count=1)}, "wf"),
        ({"gpus": [{"device_ids": ["1"]}]}, {"devices": ["nvidia.com/gpu=1"]}, "wf"),
        ({"gpus": [{"count": 1}], "profiles": ["x"]}, {"gpus": [{"count": 1}], "profiles": ["y"]}, "oo"),
    ],
)
def test_composes_services(check, first, second, expected):
    assert (
        check("compose.yaml", {"services": {"a": service(**first), "b": service(**second)}}, (1.5, 1.5))
        == expected
    )


@pytest.mark.parametrize(("cards", "expected"), [(1.5, "wwwf"), (2.5, "oooo")])
def test_a_service_runs_beside_one_model_of_another_services_llama_swap(check, tmp_path, cards, expected):
    (tmp_path / "swap.yaml").write_text(json.dumps(swap()))
    swapping = service(entrypoint="llama-swap", command="-config swap.yaml", working_dir="/m")
    assert check("compose.yaml", {"services": {"s": swapping, "z": service()}}, [cards]) == expected


def test_an_upgrade_counts_them_together_too(check):
    assert check("config.yaml", swap(groups=TOGETHER), upgrade_to="b9230") == "wwffoo"


def test_they_share_the_ram(need, tmp_path):
    (tmp_path / "config.yaml").write_text(json.dumps(swap(groups=TOGETHER)))
    report = ggufcheck.check(tmp_path / "config.yaml", "b9222", ram=int(need * 1.5))
    assert [result.verdict for result in report.results] == ["warns", "fails", "ok"]


@pytest.mark.parametrize(
    ("environment", "backend", "sizes"),
    [
        ({}, "cuda", (10, 20, 30)),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, None, (30, 10)),
        ({"CUDA_VISIBLE_DEVICES": "1,7,0,2"}, "cuda", (20,)),
        ({"CUDA_VISIBLE_DEVICES": ""}, "cuda", ()),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, "cuda", ()),
        ({"CUDA_VISIBLE_DEVICES": "GPU-8932f937"}, "cuda", (10,)),
        ({"CUDA_VISIBLE_DEVICES": "4,5,6"}, "cuda", (10, 20, 30)),
        ({"CUDA_VISIBLE_DEVICES": "1"}, "vulkan", (10, 20, 30)),
        ({"CUDA_VISIBLE_DEVICES": "0", "HIP_VISIBLE_DEVICES": "1"}, "rocm", (20,)),
        ({"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, None, (30,)),
        ({"GGML_VK_VISIBLE_DEVICES": "1 2"}, None, (20, 30)),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:0;level_zero:2"}, "sycl", (10, 30)),
        ({"ONEAPI_DEVICE_SELECTOR": "level_zero:gpu"}, "sycl", (10, 20, 30)),
        ({"NVIDIA_VISIBLE_DEVICES": "2,1", "CUDA_VISIBLE_DEVICES": "0"}, "cuda", (20,)),
    ],
)
def test_variables_narrow_the_cards(environment, backend, sizes):
    machine = Machine(vram=(10, 20, 30))
    cards = visible_cards(machine, environment, backend=backend, in_container=True, measured_in=None)
    assert cards.machine.vram == sizes


def test_cards_that_were_measured_under_the_variable_are_not_narrowed_twice():
    environment = {"CUDA_VISIBLE_DEVICES": "1,0"}
    machine = Machine(vram=(20, 10))
    cards = visible_cards(machine, environment, backend="cuda", in_container=False, measured_in=environment)
    assert (cards.names, cards.machine) == (("1", "0"), machine)


@pytest.mark.parametrize(
    ("start", "gibs"),
    [
        ("llama-server", [2]),
        ("env CUDA_VISIBLE_DEVICES=0,2 llama-server", [1, 3]),
        (f"docker run -v DIR:DIR --gpus all {IMAGE}", [1, 2, 3]),
        (f"docker run -v DIR:DIR --gpus 2 {IMAGE}", [1, 2]),
        (f"docker run -v DIR:DIR --gpus device=2 {IMAGE}", [3]),
        (f'docker run -v DIR:DIR --gpus "device=1,2" -e CUDA_VISIBLE_DEVICES {IMAGE}', [3]),
        (f"podman run -v DIR:DIR --device nvidia.com/gpu=0 {IMAGE}", [1]),
    ],
)
def test_run_sees_the_cards_of_its_command(write, tmp_path, monkeypatch, start, gibs):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    words = [word.replace("DIR", str(tmp_path)) for word in start.split()]
    (result,) = check_command([*words, "-m", write()], "b9222", vram="1G,2G,3G").report.results
    assert [device.capacity >> 30 for device in result.memory.devices[:-1]] == gibs


def test_a_card_that_the_machine_lacks_warns(check):
    assert check("config.yaml", swap((["CUDA_VISIBLE_DEVICES=2"], [], [])), (1.5, 1.5)) == "woo"
