"""What the few commands print that scripts use to find their files and numbers."""

import os
import posixpath
import re
import shlex
import time
from collections.abc import Sequence

from ...launch.words import Word, cause_in, joined, joined_by
from .expansion import Expander, at_most, unescaped


def printed_by(shell: Expander, words: Sequence[Word]) -> str | None:
    """What a command prints. None if only running would tell."""
    program, *arguments = words
    options = [word for word in arguments if word.startswith("-")]
    operands = [word for word in arguments if not word.startswith("-")]
    if program == "echo":
        flag = arguments.pop(0) if arguments and re.fullmatch("-[ne]+", arguments[0]) else ""
        text = joined_by(" ", arguments)
        return joined(
            [unescaped(text) if "e" in flag and "\\" in text else text, "" if "n" in flag else "\n"]
        )
    if program == "printf" and arguments:
        return _formatted(arguments[1:] if arguments[0] == "--" else arguments)
    if cause_in(*words):
        return None
    is_here = shell.parent.files.mounts is None
    match [program, *operands]:
        case ["pwd"]:
            return shell.absolute(".")
        case ["dirname", path]:
            return posixpath.dirname(path.rstrip("/")) or ("/" if path.startswith("/") else ".")
        case ["basename", path, *suffix] if options in ([], ["--"]):
            return posixpath.basename(path.rstrip("/")).removesuffix("".join(suffix))
        case ["realpath" | "readlink", path] if is_here and set(options) <= {"-f", "-e", "-m", "--"}:
            is_resolved = program == "realpath" or set(options) - {"--"}
            return os.path.realpath(shell.local(path) or path) if is_resolved else None
        case ["nproc"] if options in ([], ["--all"]):
            return str(os.cpu_count())
        case ["date", form] if form.startswith("+") and not options and not re.search(r"%\d", form):
            return time.strftime(form[1:])
        case ["seq", *numbers] if not options and re.fullmatch(
            r"(?: \d{1,9}){1,3}", " ".join(["", *numbers])
        ):
            *start, last = map(int, numbers)
            first, step, *_ = [*start, 1, 1]
            return "\n".join(map(str, at_most(iter(range(first, last + 1, step or 1)))))
    return None


def _formatted(arguments: Sequence[Word]) -> str | None:
    """What `printf` prints, for the conversions %s, %d and %q."""
    form, *values = arguments
    texts = re.split(r"(%[sdq])", form)
    if any("%" in text for text in texts[::2]) or cause_in(form) or len(form) * len(values) > 1 << 16:
        return None
    printed: list[str] = []
    while not printed or (values and texts[1:]):
        for index, text in enumerate(texts):
            value = values.pop(0) if index % 2 and values else ""
            printed.append(
                unescaped(text) if index % 2 == 0 else shlex.quote(value) if text == "%q" else value
            )
    return joined(printed)
