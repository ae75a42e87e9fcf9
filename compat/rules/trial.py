"""An installed runtime's own verdict outranks the rules, for what loading a stand-in shows."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ..model import Finding, Trial
from .base import Explanation

# The first that matches the runtime's line names the cause.
_CAUSES = {
    "unknown-architecture": r"model architecture",
    "unknown-pre-tokenizer": r"unknown pre-tokenizer",
    "unknown-tokenizer": r"unknown tokenizer",
    "unknown-tensor-type": r"invalid ggml type|REMOVED",
    "invalid-container": r"gguf_init",
    "truncated-file": r"file bounds",
    "missing-key": r"key not found",
    "wrong-key-type": r"has wrong (?:array element )?type",
    "missing-merges": r"tokenizer merges",
    "missing-tensor": r"missing tensor|tensor '.*' not found",
    "unused-tensor": r"wrong number of tensors",
    "tensor-shape": r"wrong shape",
    "invalid-hyperparameter": r"hyperparameters|hparams",
    "runtime-refused": r"",
}

EXPLANATIONS = [
    Explanation(
        "runtime-refused",
        "The runtime on this machine refused the model's header, or crashed on it, "
        "for a reason that no rule names.",
        "It was given the real header in a file of the full size, "
        "so it would do the same after the download.",
        "Read the line that it printed, and try a build in loads_on.",
    ),
]


def reconcile(of_loading: Sequence[Finding], trial: Trial) -> list[Finding]:
    """What remains of the findings about loading the model itself."""
    if trial.loads:
        return [finding for finding in of_loading if not finding.blocks]
    if trial.loads is None:
        doubt = Finding(
            "runtime-refused", "unknown", "The runtime crashed on the model's header without saying why."
        )
        return (
            [*of_loading, doubt]
            if trial.crashed and not any(f.blocks for f in of_loading)
            else list(of_loading)
        )
    code = next(code for code, pattern in _CAUSES.items() if re.search(pattern, trial.said))

    def confirmed(finding: Finding) -> bool:
        return finding.blocks and (finding.prints in trial.log if finding.prints else finding.code == code)

    findings = [replace(finding, effect="fails") if confirmed(finding) else finding for finding in of_loading]
    if any(map(confirmed, findings)) or any(f.effect == "fails" and f.code == code for f in findings):
        return findings
    return [Finding(code, "fails", "The runtime itself refuses this model.", (), trial.said), *findings]
