"""Compares real conversions with their sources, then changes one field at a time.

Usage: python -m conformance.sources FOLDER [--supported FILE], from tests/. FOLDER holds source models, each
in a folder NAME, with what llama.cpp's converter made of it in NAME.gguf. FILE holds the output of
`convert_hf_to_gguf.py --print-supported-models` of the newest build in the support table.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import gguf

import ggufcheck
from ggufcheck.table.capabilities import Capabilities
from ggufcheck.table.kinds import CLASSES, PROJECTOR_CLASSES, SCRIPT, SPLITTING
from support import recipe
from support.facts import TABLE

from . import real
from .score import Measurement, Score

BUILD = 9222
FACTS = Capabilities(TABLE.timeline, BUILD)
TARGETS = dict.fromkeys(
    ("conversion is likely", "conversion matches", "change named", "normal change passes", "flags cure"), 1.0
) | {"alike name keeps the ids": 1.0, "class is mined": 0.99, "mined class is listed": 1.0}
CODES = ("source-mismatch", "template-token-missing", "quant-label-mismatch")
WRONG_EOS = ("eos-not-eog", "warns")
TYPE_NAMES = {number: name for name, (number, _format) in recipe.VALUE_TYPES.items()}
PROBE = (
    FACTS.get(SCRIPT, "hashed-text")
    + " the of in 12345 x=f(a.b),$5;\nHelloWorld don't\r\n  end  1    23\n\n4"
)
PRE = "tokenizer.ggml.pre"
TOKENS = "tokenizer.ggml.tokens"
TEMPLATE = "tokenizer.chat_template"


class Change(NamedTuple):
    """New values for some keys. The first is the key that a finding must name, unless `is_normal`."""

    values: dict
    changes_ids: bool = False
    is_normal: bool = False


class Model:
    """A converted model, of which changed copies are written with empty tensors."""

    def __init__(self, path, source, programs, work):
        reader = gguf.GGUFReader(path)
        fields = [field for name, field in reader.fields.items() if not name.startswith("GGUF.")]
        self.values = {field.name: field.contents() for field in fields}
        self._types = {field.name: TYPE_NAMES[field.types[-1]] for field in fields}
        self._tensors = {tensor.name: tensor.shape.tolist() for tensor in reader.tensors}
        self._programs = programs
        self.source = source
        self.copy = Path(work, path.name)
        self.special = [id for id, kind in enumerate(self.values["tokenizer.ggml.token_type"]) if kind == 3]
        self.write({})
        self.ids = self.tokenize()

    def write(self, changed):
        metadata = self.values | changed
        for key in metadata.keys() & self._types.keys():
            if metadata[key] is not None:
                metadata[key] = {"type": self._types[key], "value": metadata[key]}
        recipe.build({"metadata": metadata, "tensors": self._tensors}, self.copy)

    def tokenize(self):
        text = self.values[TOKENS][self.special[-1]] + PROBE
        command = [self._programs / "llama-tokenize", "-m", self.copy, "--ids", "--stdin", "--no-escape"]
        return json.loads(subprocess.run(command, input=text.encode(), capture_output=True).stdout or "null")

    def mismatches(self, *flags):
        (result,) = ggufcheck.check(self.copy, BUILD, source=self.source, flags=flags).results
        return [f for f in result.findings if f.code == "source-mismatch" and f.effect == "warns"]


def changes(model):
    values = model.values
    tokens = values[TOKENS]
    used = next(id for id in model.ids[5:] if values["tokenizer.ggml.token_type"][id] == 1)
    swapped = [*tokens]
    swapped[used], swapped[used + 1] = tokens[used + 1], tokens[used]
    yield Change({TOKENS: swapped}, changes_ids=True)
    types = [*values["tokenizer.ggml.token_type"]]
    types[model.special[-1]] = 1
    if not FACTS.has("end_of_generation", tokens[model.special[-1]]):  # the build would correct that
        yield Change({"tokenizer.ggml.token_type": types}, changes_ids=True)

    is_wordpiece = values["tokenizer.ggml.model"] == "bert"
    changes_ids = {"bos": is_wordpiece, "seperator": is_wordpiece, "eos": False, "unknown": False}
    for role in changes_ids:
        if f"tokenizer.ggml.{role}_token_id" in values:
            yield Change({f"tokenizer.ggml.{role}_token_id": 300}, changes_ids=changes_ids[role])
    yield Change({"tokenizer.ggml.padding_token_id": 300}, is_normal=True)
    if "tokenizer.ggml.merges" in values:
        yield Change({"tokenizer.ggml.merges": values["tokenizer.ggml.merges"][:100]}, changes_ids=True)
        yield Change({PRE: None}, changes_ids=True)
        yield Change({"tokenizer.ggml.add_bos_token": True}, changes_ids=True)
    if not is_wordpiece:
        adds_eos = values.get("tokenizer.ggml.add_eos_token", False)
        # llama-tokenize adds an EOS token only to a model that also adds a BOS token.
        yield Change({"tokenizer.ggml.add_eos_token": not adds_eos})

    rope = f"{values['general.architecture']}.rope"
    if f"{rope}.freq_base" in values:
        yield Change({f"{rope}.freq_base": 10_000.0})
        yield Change({f"{rope}.freq_base": None})
        yield Change({f"{rope}.scaling.factor": 4.0})
        yield Change({f"{rope}.scaling.factor": 4.0, f"{rope}.scaling.type": "yarn"}, is_normal=True)
    if TEMPLATE in values:
        yield Change({TEMPLATE: None})
        yield Change({TEMPLATE: values[TEMPLATE].replace("'\n'", "' '")})
        yield Change({TEMPLATE: "{# reworded #}" + values[TEMPLATE]}, is_normal=True)


def try_change(model, change):
    key, *_ = change.values
    model.write(change.values)
    findings = model.mismatches()
    detail = f"{model.source.name} {key}: {[finding.message for finding in findings]}"
    if change.is_normal:
        yield Measurement("normal change passes", not findings, detail)
        return
    yield Measurement("change named", any(key in finding.subjects for finding in findings), detail)
    if change.changes_ids:
        yield Measurement("fault changes the ids", model.tokenize() not in (model.ids, None), detail)
    flags = [word for finding in findings for word in finding.flags]
    if flags:
        yield Measurement("flags cure", not model.mismatches(*flags), f"{detail} {flags}")


def try_pre_tokenizers(model):
    """Give the model the names that are mined as splitting text alike, and one name of each other kind."""
    digests = FACTS.all(SPLITTING)
    alike = {name for name, digest in digests.items() if digest == digests[model.values[PRE]]}
    one_of_each = {digest: name for name, digest in digests.items()}
    for name in sorted({*alike, *one_of_each.values()} - {model.values[PRE]}):
        model.write({PRE: name})
        detail = f"{model.source.name} with {name}"
        if model.mismatches():
            yield Measurement("other name changes the ids", model.tokenize() != model.ids, detail)
        else:
            yield Measurement("alike name keeps the ids", model.tokenize() == model.ids, detail)


def try_conversion(path, source):
    (conversion,) = ggufcheck.convertible(source).results
    (result,) = ggufcheck.check(path, source=source).results
    is_likely = conversion.verdict == "ok" and conversion.architecture == result.model.architecture
    yield Measurement("conversion is likely", is_likely, f"{source.name}: {conversion.findings}")
    alarms = [f.message for f in result.findings if f.code in CODES or (f.code, f.effect) == WRONG_EOS]
    yield Measurement("conversion matches", not alarms, f"{path.name}: {alarms}")


def try_classes(printed):
    newest = Capabilities(TABLE.timeline, TABLE.timeline.newest)
    for kind, section in zip((CLASSES, PROJECTOR_CLASSES), printed.split("MMPROJ models"), strict=True):
        listed = re.findall(r" - (\S+)", section)
        yield from (Measurement("class is mined", newest.has(kind, name), name) for name in listed)
        yield from (Measurement("mined class is listed", name in listed, name) for name in newest.all(kind))


def main():
    parser = argparse.ArgumentParser(description="Compare real conversions with their sources.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--supported", type=Path, metavar="FILE")
    options = parser.parse_args()
    programs = real.install(real.FOLDER, BUILD)
    score = Score(TARGETS)
    if options.supported:
        score.add_all(try_classes(options.supported.read_text("utf-8")))
    for path in sorted(options.folder.glob("*.gguf")):
        source = path.with_suffix("")
        score.add_all(try_conversion(path, source))
        with tempfile.TemporaryDirectory() as work:
            model = Model(path, source, programs, work)
            for change in changes(model):
                score.add_all(try_change(model, change))
            if "tokenizer.ggml.merges" in model.values:
                score.add_all(try_pre_tokenizers(model))
    return score.finish()


if __name__ == "__main__":
    sys.exit(main())
