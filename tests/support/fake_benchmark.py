"""Stands in for llama-bench or llama-server in a benchmark. A probe gets the answers of `fake_runtime`.

Its speed is a hundred times `--threads`. While the file `trouble` beside it says "THREADS WHAT", the cell
with that many threads does that: `hangs`, `crashes`, or as a server `refuses` or `dies` at the request.
"""

import sys

_STARTER = """#!{python} -IS
import sys
sys.path.insert(0, {folder!r})
if {{"--port", "--output", "-o", "-ctv"}} & {{*sys.argv}} and "--version" not in sys.argv:
    from fake_benchmark import main
else:
    from fake_runtime import main
main()
"""


def install(folder, build, program):
    """Write the program of a build into a folder."""
    from pathlib import Path

    from . import fake_runtime
    from .facts import TABLE

    names, _ = TABLE.timeline.features_at("architecture", build)
    path = fake_runtime.install(folder, {"architecture": names}, [program], version=f"{build} (aaaaaaa)")
    Path(path).write_text(_STARTER.format(python=sys.executable, folder=str(Path(__file__).parent)))
    return path


def main():
    import json
    import os
    import subprocess
    from pathlib import Path

    here = Path(sys.argv[0]).parent
    flags = dict(zip(sys.argv[1:], sys.argv[2:], strict=False))
    threads = int(flags.get("--threads", 1))
    with (here / "started").open("a") as started:
        print(*sys.argv[1:], *(name for name in os.environ if name.startswith("LLAMA_ARG_CTX")), file=started)
    words = (here / "trouble").read_text().split() if (here / "trouble").exists() else []
    trouble = words[1] if words[:1] == [str(threads)] else None
    if trouble == "hangs":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        (here / "hanging.new").write_text(f"{os.getpid()} {child.pid}")
        (here / "hanging.new").rename(here / "hanging")
        child.wait()
    if trouble == "crashes":
        sys.exit("the last words")
    if "--port" in flags:
        serve(flags["--host"], int(flags["--port"]), 100.0 * threads, trouble)
    tests = [{"n_prompt": 512, "n_gen": 0}, {"n_prompt": 0, "n_gen": 128}]
    print(json.dumps([test | {"avg_ts": 100.0 * threads, "stddev_ts": 2.5} for test in tests], indent=2))


def serve(host, port, speed, trouble):
    import json
    import os
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply(200, {"default_generation_settings": {"n_ctx": 256}})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if trouble == "dies":
                os._exit(9)
            if self.path == "/tokenize":
                return self.reply(200, {"tokens": [1] * 999})
            counts = {"prompt_n": len(body["prompt"]), "predicted_n": body["n_predict"]}
            timings = counts | {"prompt_per_second": speed, "predicted_per_second": speed / 10}
            return self.reply(500 if trouble == "refuses" else 200, {"timings": timings})

        def reply(self, status, body):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    HTTPServer((host, port), Handler).serve_forever()
