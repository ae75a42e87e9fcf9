"""Launch files with one change each, and whether their own program refuses them.

conformance/launch_files.py puts these labels to the real programs.
"""

from typing import NamedTuple

from .recipe import build

ENVIRONMENT = {"A_KEY": "a-long-secret", "SECONDS_TO_LIVE": "60"}
_SWAP = """
models:
  a:
    cmd: {program} --port ${{PORT}} -m {folder}/m.gguf
    {inner}
  b:
    cmd: {program} --port ${{PORT}} -m {folder}/m.gguf
    aliases: [bee]
{outer}
"""
_COMPOSE = """
services:
  a:
    image: ghcr.io/ggml-org/llama.cpp:server-b9222
    environment: {{LLAMA_ARG_MODEL: /m/m.gguf}}
    volumes: ["./:/m"]
    {inner}
{outer}
"""
_FILES = {
    "llama-swap": ("config.yaml", _SWAP),
    "compose": ("compose.yaml", _COMPOSE),
    "systemd": ("a.service", "[Service]\nExecStart={program} -m {folder}/m.gguf {inner}\n{outer}\n"),
    "modelfile": ("Modelfile", "FROM ./m.gguf\n{outer}\n"),
}


class Variant(NamedTuple):
    """`inner` is added to the first entry, and `outer` to the end of the file."""

    kind: str
    is_refused: bool
    inner: str = ""
    outer: str = ""


def save(variant, folder, program="/opt/llama-server"):
    """Write a variant and its model, and return its path."""
    name, text = _FILES[variant.kind]
    build({"base": "tiny-bpe"}, folder / "m.gguf")
    (folder / "open.env").write_text('X="4096\n')
    (folder / name).write_text(text.format(program=program, folder=folder.as_posix(), **variant._asdict()))
    return str(folder / name)


def _variants(kind, place, *, refused, taken):
    labelled = [*((text, True) for text in refused), *((text, False) for text in taken)]
    return [Variant(kind=kind, is_refused=is_refused, **{place: text}) for text, is_refused in labelled]


VARIANTS = [
    *_variants(
        "llama-swap",
        "inner",
        refused=(
            *(
                "aliases: [bee]",
                "aliases: bee",
                "env: A=0",
                "env: {A: 0}",
                "env: [{A: 0}]",
                "ttl: 5m",
                "ttl: '60'",
            ),
            *(
                "ttl: -2",
                "unlisted: maybe",
                "cmdStop: docker stop ${name}",
                "name: ${PID}",
                "macros: {e: env}\n    name: ${${e}.A_KEY}",
                "macros: {PID: 1}",
            ),
            *("filters: {setParamsByID: {b: {}}}", "filters: {stripParams: [a]}", "metadata: {a: ['${no}']}"),
            *("capabilities: {in: [smell]}", "proxy: 127.0.0.1:9000"),
        ),
        taken=(
            *(
                "ttl: -1",
                "ttl: 1.5",
                "ttl: ${env.SECONDS_TO_LIVE}",
                "ttl:",
                "unlisted: yes",
                "cmdStop: kill ${PID}",
            ),
            *(
                "aliases: [b, 4]",
                "name: 5",
                "unknown: 1",
                "filters: {setParamsByID: {'${MODEL_ID}:high': {}}}",
            ),
            *("macros: {t: 60}\n    ttl: ${t}", "# ${env.NOT_SET}", "env: ['PORT=${PORT}']"),
        ),
    ),
    *_variants(
        "llama-swap",
        "outer",
        refused=(
            *("  c: {cmd: other --port 9001}", "macros: {PORT: 9001}", "macros: {qwen3.5-args: '-c 512'}"),
            *("macros: {a: [1]}", "macros:\n  a:", "macros: {a: '${a}'}", "macros: [a]", "startPort: 0"),
            "  c: {cmd: 'p ${PORT} ${x}'}\nmacros: {x: '${y}', y: 1}",
            *("apiKeys: ['${env.NOT_SET}']", "apiKeys: ['a b']", "apiKeys: ['']", "logToStdout: yes"),
            *("healthCheckTimeout: 2m", "groups: {g: {members: [a]}, h: {members: [a]}}", "groups: [a]"),
            *(
                "groups: {g: {members: [a, a]}}",
                "groups: {g: {members: a}}",
                "hooks: {on_startup: {preload: a}}",
            ),
            *("groups: {g: {members: [a]}}\nmatrix: {sets: {s: a}}", "routing: {router: {use: matrix}}"),
            *("groups: {g: {members: [a]}}\nrouting: {router: {use: group}}", "routing: {router: {use: x}}"),
            *(
                "matrix: {}",
                "matrix: {sets: {s: a & c}}",
                "matrix: {sets: {s: a &}}",
                "matrix: {sets: {s: (a}}",
            ),
            *(
                "matrix: {sets: {s: +t, t: +s}}",
                "matrix: {sets: {s: a b}}",
                "matrix: {vars: {v: bee}, sets: {s: a}}",
            ),
            *("matrix: {evict_costs: {a: 0}, sets: {s: a}}", "profiles: {p: [a]}"),
            "routing: {scheduler: {settings: {fifo: {priority: {c: 1}}}}}",
        ),
        taken=(
            *("  c: {cmd: vllm --port 9001, proxy: 'http://127.0.0.1:9001'}", "apiKeys: [${env.A_KEY}]"),
            *(
                "x-anchors: '${no}'",
                "macros: {unused: '${no}'}",
                "---\nmodels: 5",
                "groups: {g: {members: [c]}}",
            ),
            *(
                "matrix: {vars: {v: a}, sets: {s: (v | b) & +t, t: b}}",
                "groups: {g: {swap: off, members: [a, b]}}",
            ),
            "routing: {router: {settings: {groups: {g: {members: [a]}}, matrix: {sets: {s: c}}}}}",
        ),
    ),
    *_variants(
        "compose",
        "inner",
        refused=(
            *(
                'command: ["-c", 4096]',
                "command: {a: b}",
                "comand: -c 512",
                "ports: 8080:8080",
                "restart: false",
            ),
            *(
                "env_file: open.env",
                "depends_on: [absent]",
                "labels: ['a=${UNSET:?}']",
                "hostname: ${",
                "ports:",
            ),
            *(
                "command: -a 'open",
                "extends: absent",
                "networks: [absent]",
                "deploy: {reservations: {}}",
                "gpus: 1",
                "gpus: '1'",
            ),
            "deploy: {resources: {reservations: {devices: [{capabilities: [gpu], device_ids: [0]}]}}}",
            "deploy: {resources: {reservations: {devices: [{driver: nvidia, count: 1}]}}}",
            "gpus: [{count: 1, device_ids: ['0']}]",
        ),
        taken=(
            *('command: ["-c", "4096"]', "restart: no", "x-note: 1", "gpus: all", "command:", "shm_size: 1g"),
            *(
                "depends_on: {absent: {condition: service_started, required: false}}\n    profiles: [p]",
                "tty: true",
            ),
            *(
                "deploy: {resources: {reservations: {devices: [{capabilities: [gpu], count: all}]}}}",
                "ports: [80]",
            ),
            "networks: [default]",
        ),
    ),
    *_variants(
        "compose",
        "outer",
        refused=(
            *("  web: {ports: ['80']}", "  web:", "  web: {}", "  web: {image: x, volumes: ['data:/d']}"),
            *("volume: {}", "version: 3"),
        ),
        taken=(
            *(
                "  web: {image: x, volumes: ['data:/d', /e]}\nvolumes: {data: }",
                "version: '3'",
                "x-a: {b: 1}",
            ),
            *(
                "  web: {profiles: [never], image: x, volumes: ['data:/d']}",
                "---\nservices: {a: {tty: true}}",
            ),
        ),
    ),
    *_variants(
        "systemd",
        "inner",
        refused=("-a 100%quality%z", "-a 5%1", "-a 'open", "; /bin/true"),
        taken=("-a 5%",),
    ),
    *_variants(
        "systemd",
        "outer",
        refused=(
            *("ExecStart=/bin/true", "ExecStartPre=./check", "ExecStop=~/stop", "WorkingDirectory=~/llama"),
            *('WorkingDirectory="/tmp"', "Type=oneshot\nRestart=always", "Type=dbus", "[Install] # boot"),
        ),
        taken=(
            *(
                "Type=oneshot\nExecStart=/bin/true",
                "ExecStartPre=-./check",
                "Environment=A=%z",
                'Environment="A=1',
            ),
            *("EnvironmentFile=relative", "WorkingDirectory=-relative", "WorkingDirectory=~", "Unknown=1"),
        ),
    ),
    *_variants(
        "modelfile",
        "outer",
        refused=(
            *("PARAMETER num_context 8192", "PARAMETER NUM_CTX 8192", "PARAMETER flash_attention true"),
            *(
                "PARAMETER use_mmap no",
                "PARAMETER temperature 0.7 # warm",
                "PARAMETER top_k 0.5",
                "MESSAGE tool hi",
            ),
            *("PARAMETER num_ctx 8k", "PARAMETER tfs_z 1", "REQUIRES new", 'SYSTEM """open', "CONTEXT 8192"),
            'TEMPLATE """{% for m in messages %}{{ m.content }}{% endfor %}"""',
            *("TEMPLATE {{ if .System }}a", "TEMPLATE {{ .Prompt }}{{ end }}", "TEMPLATE {{ .Prompt"),
            "TEMPLATE {{ .Prompt | trim }}",
        ),
        taken=(
            *(
                "PARAMETER mirostat maybe",
                'PARAMETER temperature "1e-1"',
                "PARAMETER use_mmap F",
                "MESSAGE user hi",
            ),
            *("REQUIRES 0.14.0", 'PARAMETER stop "<a>"', "parameter seed -1"),
            'TEMPLATE """{{- range $i, $m := .Messages }}{{ if eq $m.Role "a }} b" }}'
            "{{ json (slice $.Tools 1) }}{{ else if not .Content }}{{/* it's {{ no }} */}}{{ end }}"
            '{{ end -}}{"a": {"b": 1}}"""',
        ),
    ),
]
