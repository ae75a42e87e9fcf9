"""Stands in for a llama.cpp program: answers as one would, from the names in the JSON file beside it."""

import json
import struct
import sys
from pathlib import Path


def install(folder, names, programs=("llama-bench",), **behaviour):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "names.json").write_text(json.dumps({**names, **behaviour}))
    for program in programs:
        (folder / program).write_text(
            f"#!{sys.executable} -IS\n# {folder.name}\n{Path(__file__).read_text()}"
        )
        (folder / program).chmod(0o755)
    return str(folder / programs[0])


def text_of(data, key):
    at = data.index(key) + len(key) + 4
    return data[at + 8 : at + 8 + struct.unpack_from("<Q", data, at)[0]].decode()


def main():
    here = Path(sys.argv[0]).parent
    names, model = json.loads((here / "names.json").read_text()), Path(sys.argv[sys.argv.index("-m") + 1])
    with (here / "calls").open("a") as calls, model.open("rb") as file:
        print(Path(sys.argv[0]).name, model, model.stat().st_size, model.stat().st_blocks * 512, file=calls)
        architecture = text_of(file.read(1 << 16), b"general.architecture")
    if architecture not in names["architecture"]:
        sys.exit(f"error loading model: unknown model architecture: '{architecture}'")
    if sys.argv[0].endswith("fit-params"):
        if names.get("crashes"):
            import os

            os.kill(os.getpid(), 9)
        sys.exit(names.get("says", "successfully fit params"))
    sys.exit("error loading model: key not found in model: x.context_length")


if __name__ == "__main__":
    main()
