"""Faults of the network, proxies and certificates. Every server here is the test's own, on loopback."""

import json
import logging
import socket
import ssl
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Thread
from types import SimpleNamespace

import pytest
import trustme

import ggufcheck
from ggufcheck.sources.http import pause
from support import hub as hubs
from support import make_inputs
from support.outside import rows, stats

pytestmark = pytest.mark.slow

LARGE = {"vocab": {"size": 60_000}}


@pytest.fixture(autouse=True)
def impatient(hub, monkeypatch):
    hub()  # so that no test here has the real one as its default
    monkeypatch.setattr("ggufcheck.sources.http.TIMEOUT", 0.5)


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(
        "ggufcheck.sources.http.Client._wait", lambda self, seconds: time.sleep(0.1 * (seconds > 0))
    )


def refusal(ref, **options):
    report = ggufcheck.check(ref, keep_going=True, **options)
    (error,) = report.errors
    assert not report.results
    return error


def judged(report):
    return [(r.findings, r.stop_tokens, r.model.metadata, r.model.size_bytes) for r in report.results]


@contextmanager
def serving(answer, context=None):
    """`answer` takes a request, and gives its status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for pair in {"Content-Length": len(body), **headers}.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        server.socket = context.wrap_socket(server.socket, server_side=True) if context else server.socket
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("fault", "every"),
    [
        ("429", 2),
        ("500", 2),
        ("reset", 2),
        ("short", 1),
        ("short", 2),
        ("ignore-range", 1),
        ("ignore-range", 2),
        ("stall", 4),
    ],
)
def test_an_intermittent_fault_gives_the_same_verdicts(hub, write, short_waits, tmp_path, fault, every):
    for quant in ("Q4_0", "Q8_0"):
        write(f"hub/o/r/m-{quant}.gguf", **LARGE)
    make_inputs.Inputs(tmp_path / "hub/o/r").put_shards("z", make_inputs.shards())
    local, url = ggufcheck.check(tmp_path / "hub/o/r"), hub(fault=fault, fault_every=every)
    assert judged(ggufcheck.check("hf:o/r")) == judged(local)
    assert stats(url)["faults"]
    assert stats(url)["bytes"] < sum(model.size_bytes for model in local.models) / 5


@pytest.mark.parametrize(
    ("fault", "code"),
    [("429", "rate-limited"), ("500", "network"), ("reset", "network"), ("stall", "network")],
)
def test_a_lasting_fault_is_an_error_and_leaves_nothing_behind(hub, write, short_waits, db, fault, code):
    ggufcheck.check(write(), database=db)
    write("hub/o/r/m.gguf", **LARGE)
    hub(fault=fault)
    assert refusal("hf:o/r", database=db).code == code
    assert [rows(db, f"SELECT count(*) FROM {table}") for table in ("model", "header")] == [[(1,)]] * 2
    hub()
    assert ggufcheck.check("hf:o/r", database=db).verdict == "ok"


def after_first_range(monkeypatch, act):
    send_file, done = hubs.Handler.send_file, []

    def sending(handler, file, headers):
        done or done.append(act(handler.hub))
        send_file(handler, file, headers)

    monkeypatch.setattr(hubs.Handler, "send_file", sending)
    return done


def test_an_address_that_expires_is_asked_for_again(hub, write, monkeypatch):
    write("hub/o/r/m.gguf", **LARGE)
    hub()
    clock = time.time
    expired = after_first_range(
        monkeypatch, lambda _: monkeypatch.setattr(time, "time", lambda: clock() + 7200)
    )
    assert (ggufcheck.check("hf:o/r").verdict, len(expired)) == ("ok", 1)


def test_an_address_that_never_works(hub, write):
    write("hub/o/r/m.gguf")
    hub(url_ttl=-1)
    assert "Signature" not in str(error := refusal("hf:o/r"))
    assert "expired" in error.fix


@pytest.mark.parametrize("ref", ["hf:o/r", "{}/api/resolve-cache/models/o/r/main/m.gguf"])
def test_a_file_that_changes_between_two_requests(hub, write, monkeypatch, db, ref):
    path, other = write("hub/o/r/m.gguf", **LARGE), write(metadata={"general.name": "x" * 9}, **LARGE)
    url = hub()
    after_first_range(monkeypatch, lambda _: Path(other).replace(path))
    assert "changed on the server" in refusal(ref.format(url), database=db).message
    assert not db.exists()


def test_a_rate_limit_is_waited_out_unless_it_is_long(write):
    content, times = Path(write()).read_bytes(), []

    def answer(request):
        times.append(time.monotonic())
        limit = {"RateLimit": f'"resolvers";r=0;t={request.path[1:]}'}
        return (200, {}, content) if len(times) == 2 else (429, limit, b"")

    with serving(answer) as url:
        assert ggufcheck.check(f"{url}/1").verdict == "ok"
        assert times[1] - times[0] >= 1
        assert ("Try again in 280 s" in refusal(f"{url}/280").fix, len(times)) == (True, 3)


def test_a_proxy_is_used_unless_the_host_is_exempt(write, monkeypatch):
    content, asked = Path(write()).read_bytes(), []

    def answer(request):
        asked.append(request.path)
        return 200, {}, content

    with serving(answer) as proxy, serving(answer) as url:
        monkeypatch.setenv("http_proxy", proxy)
        ggufcheck.check(f"{url}/m.gguf")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        ggufcheck.check(f"{url}/m.gguf")
    assert asked == [f"{url}/m.gguf", "/m.gguf"]


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"])
def test_an_authority_of_ones_own(write, monkeypatch, tmp_path, variable):
    content, authority, context = (
        Path(write()).read_bytes(),
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
    )
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
        monkeypatch.delenv(name, raising=False)
    with serving(lambda request: (200, {}, content), context) as url:
        assert "certificate was not accepted" in refusal(f"{url}/m.gguf").message
        monkeypatch.setenv(variable, str(tmp_path / "absent.pem"))
        assert "cannot be read" in refusal(f"{url}/m.gguf").message
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
        assert ggufcheck.check(f"{url}/m.gguf").verdict == "ok"


def test_the_token_stays_on_the_hubs_own_port(run, db, monkeypatch):
    seen = {}

    def answer(request):
        seen[request.path] = request.headers["Authorization"]
        if request.path == "/next":
            return 403, {}, b""
        return 200, {"Link": f'<{elsewhere}/next>; rel="next"'}, b"[]"

    with serving(answer) as url, serving(answer) as elsewhere:
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("HF_TOKEN", "sesame")
        done = run("scan", "hf:o", "--json")
    assert list(seen.values()) == ["Bearer sesame", None]
    assert json.loads(done.stdout)["errors"]
    assert "sesame" not in done.output + db.read_text("latin-1")


def test_a_login_page_in_place_of_the_hub(monkeypatch):
    with serving(lambda request: (200, {}, b"<html>")) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        assert "a proxy may be in the way" in refusal("hf:o/r").message


@pytest.mark.parametrize(("listens", "said"), [(False, "no connection"), (True, "no answer in time")])
def test_no_network(monkeypatch, listens, said):
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        listens and mute.listen()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{mute.getsockname()[1]}")
        assert said in refusal("hf:o/r").message


@contextmanager
def socks_proxy(content, targets):
    """A SOCKS5 proxy (RFC 1928) that answers each request itself. `targets` collects where they were for."""

    class Handler(StreamRequestHandler):
        def handle(self):
            _version, method_count = self.rfile.read(2)
            self.rfile.read(method_count)
            self.wfile.write(b"\5\0")
            address = self.rfile.read(10)[4:]
            targets.append((socket.inet_ntoa(address[:4]), int.from_bytes(address[4:])))
            self.wfile.write(b"\5\0\0\1" + address)
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % len(content) + content)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@pytest.mark.parametrize("scheme", ["socks5", "socks5h"])
def test_a_socks_proxy(write, monkeypatch, scheme):
    targets = []
    with socks_proxy(Path(write()).read_bytes(), targets) as proxy, serving(lambda _: (404, {}, b"")) as url:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{proxy}")
        assert ggufcheck.check(f"{url}/m.gguf").verdict == "ok"
    assert [f"http://{host}:{port}" for host, port in targets] == [url]


@pytest.mark.parametrize(
    ("scheme", "installed", "said"),
    [
        ("socks5h", True, "no connection through the proxy socks5h://127.0.0.1."),
        ("http", True, "no connection through the proxy http://127.0.0.1."),
        ("socks", True, "starts with socks://"),
        ("socks5", False, "PySocks package is not installed"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_named_as_the_cause(monkeypatch, scheme, installed, said):
    monkeypatch.setattr("ggufcheck.sources.http.find_spec", lambda name: installed)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:sesame@127.0.0.1:{closed.getsockname()[1]}")
        error = refusal("hf:o/r")
    assert said in error.message
    assert "sesame" not in str(error)


def test_the_log_has_every_request_and_no_secret(hub, write, monkeypatch, caplog):
    write("hub/o/r/m.gguf")
    url = hub(fault="500", fault_every=2)
    monkeypatch.setenv("HF_TOKEN", "sesame")
    with caplog.at_level(logging.INFO, "ggufcheck"):
        ggufcheck.check("hf:o/r")
    for expected in (f"GET {url}/api/models/o/r: HTTP 200", "redirected to", "bytes=0-"):
        assert expected in caplog.text
    for secret in ("sesame", "Signature", "?"):
        assert secret not in caplog.text


@pytest.mark.parametrize("is_public", [True, False])
def test_a_saved_token_that_has_expired(write, tmp_path, monkeypatch, is_public):
    content = Path(write()).read_bytes()
    (tmp_path / "HF_HOME").mkdir()
    (tmp_path / "HF_HOME/token").write_text("stale")

    def answer(request):
        if request.headers["Authorization"] or not is_public:
            return 401, {}, b""
        if request.path.startswith("/api/"):
            return 200, {}, json.dumps({"siblings": [{"rfilename": "m.gguf", "size": 1}]}).encode()
        return 200, {}, content

    with serving(answer) as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        if is_public:
            report = ggufcheck.check("hf:o/r")
            assert (report.verdict, ["Log in again" in text for text in report.warnings]) == ("ok", [True])
        else:
            assert refusal("hf:o/r").code == "bad-token"


def test_a_busy_server_is_waited_for_over_ten_seconds(monkeypatch):
    waits = []
    monkeypatch.setattr("ggufcheck.sources.http.pause", pause)
    monkeypatch.setattr(
        "ggufcheck.sources.http.time", SimpleNamespace(sleep=waits.append, monotonic=time.monotonic)
    )
    with serving(lambda request: (503, {}, b"")) as url:
        assert "HTTP 503" in refusal(f"{url}/m.gguf").message
    assert 10 < sum(waits) < 20
