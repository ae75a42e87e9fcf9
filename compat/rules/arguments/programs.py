"""What llama-bench and its siblings make of words that their parsers take."""

import re
from collections.abc import Iterator, Sequence

from ...launch import c_values
from ...launch.flag_uses import PROGRAMS, FlagSet, Use, read_uses
from ...launch.flag_values import AS_DIGIT, listed_numbers
from ...launch.launch import Launch
from ...results import Finding
from ...table.capabilities import Capabilities
from ...util.formatting import quote
from ..base import Findings, Unchecked
from .corrections import STATES
from .findings import about_flag, not_judged, with_correction

_AS_WRITTEN = {"bool": re.compile(r"[01]"), "int": re.compile(r"-?[0-9]+")}
_OUTPUT_FORMATS = ("--output", "--output-err")
_PERPLEXITY_CONTEXT = 512
_OTHER_SCORES = ("--hellaswag", "--winogrande", "--multiple-choice", "--kl-divergence")
_OTHER_TEXTS = ("--prompt", "--binary-file")


def of_bench(words: Sequence[str], flags: FlagSet, faults: Sequence[Finding]) -> Iterator[Finding]:
    """Pass on the parser's faults, and warn of items that are misread. Mirrors `parse_cmd_params`."""
    lengths = flags.find("--n-prompt")
    if lengths and lengths.facts.get("takes") == ["text"]:
        message = "The support table does not say which values this build's llama-bench takes."
        yield not_judged(words[0], message, fix="Run `ggufcheck runtimes update`.")
    uses = read_uses(words, flags)
    forgettable = _forgettable_faults(uses)
    for fault in faults:
        if fault.subjects[0] in forgettable:
            fault = fault.doubted("A later -o or -oe may make llama-bench go on without it.")
        yield fault
    corrected = {fault.replaces[:2] for fault in faults}
    for use in uses:
        if use.flag and use.is_accepted and use.words not in corrected and "separator" in use.flag.facts:
            (kind,) = use.flag.facts["takes"]
            if kind in _AS_WRITTEN:
                yield from _misread_items(use, kind, flags)


def _forgettable_faults(uses: Sequence[Use]) -> set[str]:
    """Three handlers only note a fault, and a good format of output that follows overwrites the note."""
    noted: set[str] = set()
    forgettable: set[str] = set()
    for use in uses:
        name = use.flag.name if use.flag else None
        if use.refusal and name in (*_OUTPUT_FORMATS, "--override-tensor"):
            noted.add(use.word)
        elif name in _OUTPUT_FORMATS:
            forgettable |= noted
    return forgettable


def _misread_items(use: Use, kind: str, flags: FlagSet) -> Iterator[Finding]:
    items = listed_numbers(use.argument)
    odd = [item for item in items if not _AS_WRITTEN[kind].fullmatch(item)]
    misread = next((item for item in odd if STATES.get(item.lower()) != "off"), None)  # off is rightly 0
    if misread is None:
        return
    number = c_values.atol(misread)
    if flags.forms(misread):
        message = f"{use.word} takes {misread} as its value, so it is 0, and that flag has no effect."
    elif kind == "bool":
        setting = "flash attention" if use.name in ("-fa", "--flash-attn") else use.word
        message = (
            f"This build's {use.word} takes 0 or 1, and reads {quote(misread)} as {int(bool(number))}: "
            f"it measures with {setting} {'on' if number else 'off'}."
        )
    else:
        message = f"This build's {use.word} takes whole numbers, and reads {quote(misread)} as {number}."
    finding = about_flag(use.word, message, fix="Write numbers, separated by commas.")
    if kind == "bool":
        finding = with_correction(finding, use.words, (use.word, *_as_digits(items, flags)))
    yield finding._replace(effect="warns")


def _as_digits(items: Sequence[str], flags: FlagSet) -> tuple[str, ...]:
    """Write a list of switches in digits. Auto counts as on, and so does a flag that lacks its value."""
    digits = ",".join(dict.fromkeys(AS_DIGIT.get(STATES.get(item.lower(), ""), "1") for item in items))
    return digits, *filter(flags.forms, items)


def of_launch(launch: Launch, flags: FlagSet, build: Capabilities) -> Findings:
    """Check what one program demands of its flags once it has parsed them."""
    uses = {use.flag.name: use for use in read_uses(launch.flags, flags) if use.flag and use.is_accepted}
    if launch.program == "cli":
        yield from _without_conversation(uses, build)
    elif launch.program == "perplexity":
        yield from _perplexity_text(launch, uses)
    elif launch.program == "embedding" and flags.forms("--embd-separator"):  # older builds cut a line short
        yield from _embedded_lines(launch, uses, build)


def _without_conversation(uses: dict[str, Use], build: Capabilities) -> Iterator[Finding]:
    """Mirrors `main` in tools/cli/cli.cpp, which starts a chat whatever the flags say."""
    use = uses.get("--no-conversation")
    complaint = build.get(PROGRAMS, "cli-only-chats")
    if not use or not complaint:
        return
    prints = complaint if isinstance(complaint, str) else None
    ends = "--single-turn" in uses
    outcome = "the prompt goes through the chat template" if ends else "it starts a chat, and waits for input"
    finding = about_flag(use.word, f"This build's llama-cli ignores {use.word}: {outcome}.")
    fix = "Run llama-completion with these flags."
    if ends:
        yield finding._replace(effect="warns", prints=prints, fix=fix)
    else:
        fix += " For one turn of a chat, write `--single-turn` instead."
        yield finding._replace(prints=prints, fix=fix, flags=("--single-turn",), replaces=use.words)


def _perplexity_text(launch: Launch, uses: dict[str, Use]) -> Findings:
    """Check that the text can fill two contexts. Mirrors `perplexity` in tools/perplexity/perplexity.cpp."""
    context = _PERPLEXITY_CONTEXT if launch.context is None else launch.context
    if context <= 0:
        use = uses.get("--ctx-size")
        if use:
            finding = about_flag(use.word, "llama-perplexity needs a context of a stated length.")
            yield with_correction(finding, use.words, ())
        return
    if any(name in uses for name in (*_OTHER_SCORES, *_OTHER_TEXTS)):
        return
    most_tokens = launch.prompt_size and launch.prompt_size.most_tokens
    if "--file" not in uses:
        most_tokens = 0
    needed = f"{2 * context:,} tokens, which is twice the context"
    if most_tokens is None or most_tokens >= 2 * context:
        yield Unchecked(f"Whether the text has the {needed}, that llama-perplexity needs.")
    elif "--file" in uses:
        message = f"llama-perplexity needs a text of {needed}. {quote(uses['--file'].argument)} has fewer."
        yield about_flag(uses["--file"].word, message, fix="Give a longer text, or a smaller --ctx-size.")
    else:
        yield about_flag("--file", "llama-perplexity has no text to score.", fix="Name a file with -f.")


def _embedded_lines(launch: Launch, uses: dict[str, Use], build: Capabilities) -> Findings:
    """Check that each line fits in a batch. Mirrors `main` in examples/embedding/embedding.cpp."""
    if "--file" not in uses or any(name in uses for name in (*_OTHER_TEXTS, "--embd-separator")):
        return
    context = build.get("default", "n_ctx") if launch.context is None else launch.context
    batch = max(launch.batch or build.get("default", "n_batch") or 0, context or 0)
    if launch.prompt_size and 0 < batch < launch.prompt_size.least_tokens_in_longest_line:
        use = uses["--file"]
        message = f"A line of {quote(use.argument)} has more tokens than the batch of {batch:,}."
        yield about_flag(use.word, message, fix="Divide the line, or raise --batch-size and --ctx-size.")
    else:
        yield Unchecked("Whether each line of the text fits in a batch, as llama-embedding needs.")
