"""No secret is sent, shown or stored."""

import http.server
import random
import sqlite3
import string
import threading
from contextlib import closing

import pytest
import zstandard

import ggufcheck
from ggufcheck.util.secrets import masked

REPORT_FORMATS = ("text", "json", "markdown", "junit", "csv", "html", "github")
IMAGE = "ghcr.io/ggml-org/llama.cpp:server-b9222"
# Each is some words of a command line, with {} for a secret.
SECRET_WORDS = [
    ["--api-key", "{}"],
    ["--api-key={}"],
    ["--api_key", "{}"],
    ["--apikey", "{}"],
    ["--hf-token", "{}"],
    ["--admin-password", "{}"],
    ["--webui-config", '{{"apiKey":"{}"}}'],
    ["--webui-config", '{{"mcpServers":[{{"headers":{{"Authorization":"Bearer {}"}}}}]}}'],
    ["--chat-template-kwargs", '{{"password": "{}", broken'],
    ["--alias", "https://user:{}@example.invalid/a"],
    ["--threads", "https://example.invalid/a?signature={}"],
    ["--lora", "https://user:{}@example.invalid/a.gguf"],
    ["--ctx-size", "hf_{}"],
    ["SOME_TOKEN={}"],
]
FLAGS_WITH_FILES = [
    "--api-key-file",
    "--chat-template-file",
    "--grammar-file",
    "--json-schema-file",
    "--webui-config-file",
    "--lora",
    "--mmproj",
    "--model-draft",
    "--ssl-key-file",
]
SECRET_TEXTS = [
    "{}",
    "{}\n",
    "key = {}\n",
    '{{"a": "{}"',
    "[default]\naws_secret_access_key = {}\n",
    "<{}>",
    "{{{{ a {} }}}}",
    "{{{{ a{}.b.c }}}}",
]


class Planter:
    """Makes inputs that hold secrets, and remembers those."""

    def __init__(self, seed, folder, monkeypatch):
        self.random = random.Random(seed)
        self.folder = folder
        self.monkeypatch = monkeypatch
        self.secrets = []

    def secret(self):
        self.secrets.append("".join(self.random.choices(string.ascii_letters + string.digits, k=24)))
        return self.secrets[-1]

    def words(self):
        chosen = self.random.sample(SECRET_WORDS, 2)
        words = [word.format(self.secret()) for group in chosen for word in group]
        file = self.folder / f"private{len(self.secrets)}"
        file.write_text(self.random.choice(SECRET_TEXTS).format(self.secret()))
        return [*words, self.random.choice(FLAGS_WITH_FILES), str(file)]

    def command(self, variable):
        """Quoted words, one of which takes a secret from the environment."""
        name = self.random.choice(["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "DB_PASSWORD"])
        self.monkeypatch.setenv(name, self.secret())
        flag = self.random.choice(["--alias", "-c", "--mmproj", "--nonsense"])
        return " ".join([*(f"'{word}'" for word in self.words()), flag, variable % name])

    def files(self, model):
        (self.folder / "variables").write_text(f"DB_SECRET={self.secret()}\n")
        log_line = self.random.choice(
            ["error: invalid argument: %s", "main: error: cannot use %s", "+ llama-server %s"]
        )
        return {
            "config.yaml": f"models:\n a:\n  cmd: |\n   llama-server -m {model} {self.command('${env.%s}')}\n"
            f"  env: [HF_TOKEN={self.secret()}]\n",
            "compose.yaml": f"services:\n a:\n  image: {IMAGE}\n  volumes: ['/:/']\n"
            f"  environment: {{LLAMA_API_KEY: {self.secret()}}}\n"
            f"  command: |\n   -m {model} {self.command('${%s}')}\n",
            "a.service": f"[Service]\nEnvironmentFile={self.folder}/variables\n"
            f"ExecStart=llama-server -m {model} {self.command('${%s}')} --alias ${{DB_SECRET}}\n",
            "presets.ini": f"[a]\nmodel = {model}\napi-key = {self.secret()}\n"
            f'webui-config = {{"apiKey": "{self.secret()}"}}\n',
            "plan.toml": f'models = ["{model}", "https://u:{self.secret()}@example.invalid/m.gguf"]\n[flags]\n'
            f'admin-password = ["{self.secret()}", "{self.secret()}"]\nalias = "http://u:{self.secret()}@h/"\n',
            "list.txt": f"{model}\nHF_TOKEN={self.secret()}\n{self.secret()}\n",
            "run.log": "\n".join(log_line % " ".join(self.words()) for _ in range(2))
            + f"\nmain: error: failed to download model from http://u:{self.secret()}@h/m.gguf?s={self.secret()}\n",
        }


def stored_text(database):
    """Every value of the database, uncompressed."""
    with closing(sqlite3.connect(database)) as connection:
        tables = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        values = [
            value
            for (name,) in tables
            for row in connection.execute(f"SELECT * FROM {name}")
            for value in row
        ]
    return repr([zstandard.decompress(value) if isinstance(value, bytes) else value for value in values])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(REPORT_FORMATS) * 2))
def test_a_planted_secret_is_in_no_output_and_not_in_the_database(
    seed, tmp_path, monkeypatch, write, run, db
):
    monkeypatch.chdir(tmp_path)
    planter = Planter(seed, tmp_path, monkeypatch)
    model = write()
    files = planter.files(model)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    shown = ["--verbose", "--format", REPORT_FORMATS[seed % len(REPORT_FORMATS)]]
    commands = [
        ["check", model, "-r", "b9222", *shown, "--", *planter.words()],
        ["check", model, "-r", "b8606", "--upgrade-to", "b9222", *shown, "--", *planter.words()],
        ["check", "config.yaml", "compose.yaml", "a.service", "presets.ini", "-r", "b9222", *shown],
        ["check", model, f"--api-key={planter.secret()}"],
        ["run", "--dry-run", "-r", "b9222", *shown, "--", "llama-server", "-m", model, *planter.words()],
        [
            "run",
            "--record",
            "-r",
            "b9222",
            "--",
            "true",
            "-m",
            model,
            "-ctk",
            "none",
            "--strict",
            *planter.words(),
        ],
        ["sweep", "plan.toml", *shown],
        ["sweep", "plan.toml", "--runnable"],
        ["diagnose", "run.log", "--record", "-r", "b9222", *shown],
        ["scan", *files],
    ]
    commands[5].insert(1, "--strict")
    outputs = {" ".join(command): run(*command).output for command in commands} | {
        "database": stored_text(db)
    }
    assert all(outputs.values())
    leaks = [
        (name, text[max(text.index(secret) - 80, 0) :][:160])
        for name, text in outputs.items()
        for secret in planter.secrets
        if secret in text
    ]
    assert leaks == []


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("error: invalid argument: --api-key=abc", "error: invalid argument: --api-key=***"),
        ("['--api-key', 'abc', '-c', '2']", "['--api-key', '***', '-c', '2']"),
        ('{"apiKey": "a b", "theme": "dark"}', '{"apiKey": "***", "theme": "dark"}'),
        (r'"{\"api_key\":\"abc\"}"', r'"{\"api_key\":\"***\"}"'),
        ("Authorization: Bearer abc", "Authorization: Bearer ***"),
        ("from http://u:p@h:80/m.gguf?s=1.", "from http://h:80/m.gguf."),
        ("http://u:p/q@h/m.gguf", "http://h/m.gguf"),
        ("'http://user:cut-off...'", "'http://***"),
        ("http://a/m?s=1,http://u:p@b/m", "http://a/m,http://b/m"),
    ],
)
def test_what_is_masked(text, shown):
    assert masked(text) == shown


@pytest.mark.parametrize(
    "text",
    [
        "--override-kv KEY=TYPE:VALUE",
        "--override-kv tokenizer.ggml.add_bos_token=bool:false",
        "key not found in model: general.architecture",
        "no token but that of --hf-token or HF_TOKEN.",
        "Accept its terms, and set HF_TOKEN: it is not read from a file.",
        "--api-key-file keys.txt --image-max-tokens 512",
        "http://[::1]:8080/v1 http://localhost:8080, hf://owner/repo:Q4_0, ollama://qwen3:latest",
    ],
)
def test_what_is_not_masked(text):
    assert masked(text) == text


@pytest.fixture
def host(monkeypatch):
    """A loopback server that has no files. Gives its address, and the paths that it was asked for."""
    paths = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        address = f"127.0.0.1:{server.server_port}"
        monkeypatch.delenv("HF_HUB_OFFLINE")
        monkeypatch.setenv("HF_ENDPOINT", f"http://localhost:{server.server_port}/hub")
        yield address, paths
        server.shutdown()


@pytest.mark.parametrize(("variable", "value"), [("HF_TOKEN", "0123456789abcdef"), ("PIN", "42 17")])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "models: {a: {cmd: 'llama-server -mu http://HOST/m.gguf?k=${env.NAME}'}}"),
        (
            "a.yaml",
            "models: {a: {cmd: 'llama-server -m m.gguf', env: ['LLAMA_ARG_MMPROJ=http://HOST/${env.NAME}']}}",
        ),
        ("a.yaml", "models: {a: {cmd: 'ollama run HOST/a/${env.NAME}'}}"),
        ("a.yaml", f"services: {{a: {{image: '{IMAGE}', command: '-mu http://HOST/$NAME'}}}}"),
        ("a.yaml", f"services: {{a: {{image: '{IMAGE}', command: '-mu http://HOST/$RENAMED'}}}}"),
        ("a.service", "[Service]\nEnvironmentFile=OUTSIDE\nExecStart=llama-server -mu http://HOST/${NAME}"),
    ],
)
def test_an_address_with_a_value_of_the_users_is_not_fetched(
    tmp_path, monkeypatch, write, host, name, text, variable, value
):
    address, paths = host
    write("repo/m.gguf")
    if "OUTSIDE" not in text:
        monkeypatch.setenv(variable, value)
    (tmp_path / "variables").write_text(f"{variable}={value}\n")
    (tmp_path / "repo/.env").write_text(f"RENAMED=x${variable}\n")
    text = text.replace("$NAME", f"${variable}").replace("NAME}", f"{variable}}}").replace("HOST", address)
    (tmp_path / "repo" / name).write_text(text.replace("OUTSIDE", str(tmp_path / "variables")))
    (error,) = ggufcheck.check(tmp_path / "repo" / name, "b9222", keep_going=True).errors
    assert error.code in ("private-address", "bad-reference")
    assert paths == []


def test_an_address_of_the_files_own_is_fetched(tmp_path, monkeypatch, host):
    address, paths = host
    monkeypatch.setenv("GPU", "0")
    (tmp_path / ".env").write_text("MODEL=b.gguf\n")
    (tmp_path / "a.yaml").write_text(
        f"models: {{a: {{cmd: 'llama-server -mu http://{address}/a.gguf -mg ${{env.GPU}}'}}}}"
    )
    (tmp_path / "b.yaml").write_text(
        f"services: {{a: {{image: '{IMAGE}', command: '-mu http://{address}/$MODEL'}}}}"
    )
    for name in ("a.yaml", "b.yaml"):
        ggufcheck.check(tmp_path / name, "b9222", keep_going=True)
    assert set(paths) == {"/a.gguf", "/b.gguf"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "models: {a: {cmd: llama-server -m m.gguf}, b: {cmd: llama-server -m m.gguf -c 9}}"),
        ("presets.ini", "[a]\nmodel = m.gguf\n"),
        ("plan.toml", 'models = ["*.gguf"]'),
    ],
)
def test_a_scan_reads_the_models_of_a_launch_file(tmp_path, write, run, db, name, text):
    model = write("m.gguf")
    (tmp_path / name).write_text(text)
    assert run("scan", tmp_path / name).exit_code == 0
    assert run("query", "SELECT ref FROM models", "--format", "csv").stdout.split() == ["ref", model]
