"""Parses the many ways to write a model's address: a path, a hub repo or file, a URL, an Ollama name."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from urllib.parse import quote as percent_encode

from ..errors import InputError
from ..table.capabilities import Capabilities
from ..util.formatting import quote

DOWNLOAD = "sources/download"
"""The kind of fact that holds the rules."""

DEFAULT_REVISION = "main"
_HUB_HOSTS = ("huggingface.co", "hf.co", "www.huggingface.co")

_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[^/:#]+|[^/:#]+)"
# OWNER/REPO[@REVISION][/PATH | :TAG[@REVISION]][#BRANCH]
_SHORT_FORM = (
    rf"(?a){_REPO}(?:@{_REVISION})?"
    r"(?:/(?P<path>[^#]*)|:(?P<tag>[^#@]+)(?:@(?P<tag_revision>[^#]+))?)?(?:#(?P<branch>.+))?"
)
# The path of a page on the hub's site: OWNER/REPO[:TAG | /blob/REVISION/PATH]
_PAGE_FORM = (
    rf"(?a){_REPO}(?::(?P<tag>[^/]+)|/(?:blob|resolve|raw|blame|tree)/{_REVISION}(?:/(?P<path>.*))?)?/?"
)
# [[HOST/]OWNER/]NAME[:TAG]
_OLLAMA_FORM = (
    r"(?a)(?:(?:(?P<host>[\w.:-]+)/)?(?P<owner>\w[\w.-]*)/)?(?P<name>\w[\w.-]*)"
    r"(?::(?P<tag>\w[\w.-]*(?:@[0-9a-f]+)?))?"
)
_OWNER_FORM = r"(?ia)(?:hf:(?://)?|(?:https://)?(?:hf|huggingface)\.co/)(?P<owner>\w[\w.-]*)/?"
_HUB_SCHEME = r"(?i)(?:hf|huggingface):(?P<slashes>//)?(?:models/(?=[^/]+/))?"


class DownloadRules(NamedTuple):
    """One build's variant of `find_best_model`. The defaults are for a build that lets the hub pick."""

    default_tags: tuple[str, ...] = ("Q4_K_M", "Q8_0")
    """The quants to look for when no tag is given, in order."""
    skipped_names: tuple[str, ...] | None = None
    """A file with one of these in its name is no model. None stands for every kind of companion."""
    anchors_tag: bool = True
    """Whether a tag must start a word of the path. If not, F16 can pick BF16."""
    ignores_unknown_tag: bool = False
    """Whether a tag that no file has picks the first model, rather than failing."""
    draft_repo_has_side_files: bool = False
    """Whether -hfd takes a side file, such as mtp-*.gguf, rather than a whole model."""
    infers_draft_type: bool = False
    """Whether, without --spec-type, it takes any such file, which then decides the type."""
    drafts_by_tag: bool = False
    """Whether a side file is chosen by the tag, so that it needs no model beside it."""
    repo_presets: str | None = None
    """What it makes of a repo's preset.ini: a "router", the settings of one "section", or nothing."""

    @classmethod
    def of(cls, build: Capabilities) -> "DownloadRules":
        """Look up a build's rules."""
        facts = build.all(DOWNLOAD)
        if "default-tags" not in facts:
            return cls(repo_presets=facts.get("repo-presets"))
        return cls(
            repo_presets=facts.get("repo-presets"),
            default_tags=tuple(facts["default-tags"]),
            skipped_names=tuple(facts["skipped-names"]),
            anchors_tag="anchors-tag" in facts,
            ignores_unknown_tag="ignores-unknown-tag" in facts,
            draft_repo_has_side_files="draft-repo-has-side-files" in facts,
            infers_draft_type="infers-draft-type" in facts,
            drafts_by_tag="drafts-by-tag" in facts,
        )


class HubRef(NamedTuple):
    """A repo on the Hugging Face hub, or a file, folder or quant in it."""

    repo: str
    revision: str = DEFAULT_REVISION
    path: str = ""
    tag: str | None = None
    as_llama_cpp: bool = False
    """Whether a tag selects the file that -hf would download, even if that is not the exact quant."""
    download_rules: DownloadRules = DownloadRules()
    """Those of the build that runs -hf."""
    draft_types: tuple[str, ...] | None = None
    """For the repo of -hfd, the values of --spec-type."""
    via_ollama: bool = False
    """Whether it was written as an Ollama name, so that Ollama's store may have it."""

    @property
    def reads_cache(self) -> bool:
        """Whether it is for a build's -hf that, without the hub, chooses among the downloaded files."""
        return self.as_llama_cpp and self.download_rules.skipped_names is not None

    @property
    def prefix(self) -> str:
        """How the refs of its files start."""
        if self.revision == DEFAULT_REVISION:
            return f"hf:{self.repo}/"
        return f"hf:{self.repo}@{percent_encode(self.revision, safe='')}/"


class UrlRef(NamedTuple):
    """A file at a plain URL."""

    url: str


class OllamaRef(NamedTuple):
    """A model in an Ollama registry. `host` is None for Ollama's own, and `name` includes the owner."""

    host: str | None
    name: str
    tag: str

    @property
    def short_name(self) -> str:
        """The name as `ollama list` shows it."""
        if self.host:
            return f"{self.host}/{self.name}:{self.tag}"
        return f"{self.name.removeprefix('library/')}:{self.tag}"


Reference = Path | HubRef | UrlRef | OllamaRef


def parse(text: str, endpoint: str) -> Reference:
    """Parse a reference. What exists on disk is a path, and so is anything that fits no other form.

    `endpoint` is the address of the hub in use, which may be a mirror.
    """
    if not text.strip():
        raise InputError("bad-reference", "The reference is empty.", "Name a file, folder, repo or URL.")
    if os.path.lexists(text):
        return Path(text)
    text = text.strip()
    try:
        reference = _parse_address(text, endpoint) or _parse_bare_repo(text, Path())
    except ValueError as error:
        raise _bad_reference(f"{quote(redact_url(text))} is not a valid address: {error}.") from None
    return reference or Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser can raise)


def is_path(text: str, folder: Path) -> bool:
    """Whether `parse` would take the text for a plain path if `folder` were the working directory."""
    if os.path.lexists(folder / text):
        return True
    try:
        return not _parse_address(text, endpoint="") and not _parse_bare_repo(text, folder)
    except (InputError, ValueError):
        return False  # a faulty address, which `parse` will report


def format_ref(reference: Reference) -> str:
    """Write a reference in the form in which it is shown and stored."""
    if isinstance(reference, Path):
        return os.path.abspath(reference)  # noqa: PTH100 (also drops "..")
    if isinstance(reference, OllamaRef):
        return f"ollama:{reference.short_name}"
    if isinstance(reference, UrlRef):
        return redact_url(reference.url)
    ref = (reference.prefix + reference.path).rstrip("/")
    is_implied_tag = reference.as_llama_cpp and reference.tag == "latest"
    if reference.tag and not is_implied_tag:
        return f"{ref}:{reference.tag}"
    return ref


def owner(text: str) -> str | None:
    """The user or organisation, if the text names all their repos on the hub (`hf:OWNER`)."""
    match = re.fullmatch(_OWNER_FORM, text.strip())
    if not match or os.path.lexists(text):
        return None
    return match["owner"]


def redact_url(text: str) -> str:
    """Drop a URL's password and query, which may be secret. Other text is returned as it is."""
    url = re.match(r"(?is)(?P<scheme>https?://)(?:[^/?#]*@)?(?P<rest>[^?#]*)", text)
    if not url:
        return text
    return url["scheme"] + url["rest"]


def _parse_address(text: str, endpoint: str) -> Reference | None:
    """Parse text that starts with a scheme or with the hub's host."""
    lower = text.lower()
    hub_scheme = re.match(_HUB_SCHEME, text)
    if hub_scheme:
        rest = text[hub_scheme.end() :]
        if _is_on_hub_host(rest):
            return _parse_hub_page(rest)
        return _parse_hub(_SHORT_FORM, rest, percent_encoded=bool(hub_scheme["slashes"]))
    if lower.startswith("lmstudio:"):
        # Reversed, so that the first of a repeated parameter counts.
        query = dict(reversed(parse_qsl(urlsplit(text).query)))
        return _parse_hub(_SHORT_FORM, f"{query.get('model', '')}/{query.get('file', '')}")
    if lower.startswith("ollama:"):
        rest = text[len("ollama:") :].removeprefix("//")
        if _is_on_hub_host(rest):
            page = _parse_hub_page(rest)
            return page._replace(via_ollama=True) if isinstance(page, HubRef) else page
        return _parse_ollama(rest)
    if _is_on_hub_host(text):
        return _parse_hub_page(text)
    if lower.startswith(("http://", "https://")):
        return _parse_url(text, endpoint)
    if lower.startswith("file://"):
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(text).path))
    other_scheme = re.match(r"(?ai)[a-z][a-z0-9+.-]+://", text)
    if other_scheme:
        raise _bad_reference(f"Addresses that start with {other_scheme.group()} are not supported.")
    return None


def _parse_bare_repo(text: str, folder: Path) -> HubRef | None:
    """Parse OWNER/REPO without `hf:`, unless it looks more like a mistyped path under `folder`."""
    match = re.fullmatch(_SHORT_FORM, text)
    if not match:
        return None
    first_part, _, second_part = match["repo"].partition("/")
    is_in_subfolder = os.path.isdir(folder / first_part)  # noqa: PTH112 (Path.is_dir can raise)
    looks_like_path = match["path"] or second_part.lower().endswith(".gguf") or is_in_subfolder
    if looks_like_path and not match["tag"]:
        return None
    return _parse_hub(_SHORT_FORM, text)


def _is_on_hub_host(text: str) -> bool:
    host, _, _ = re.sub(r"^https?://", "", text.lower()).partition("/")
    return host in _HUB_HOSTS


def _without_query(url: str) -> str:
    return re.sub(r"(?s)[?#].*", "", url)


def _parse_hub_page(url: str) -> HubRef | UrlRef:
    page = _without_query(re.sub(r"(?i)^(https?://)?[^/]*/?", "", url))
    if page.startswith(("datasets/", "spaces/")):
        return UrlRef("https://huggingface.co/" + page.replace("/blob/", "/resolve/", 1))
    if re.fullmatch(_PAGE_FORM, page):
        return _parse_hub(_PAGE_FORM, page, percent_encoded=True)
    return _parse_hub(_SHORT_FORM, page, percent_encoded=True)


def _parse_url(url: str, endpoint: str) -> HubRef | UrlRef:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0:
        raise ValueError("it names no host")
    page = _without_query(url).removeprefix(f"{endpoint}/")
    if re.fullmatch(_PAGE_FORM, page):
        return _parse_hub(_PAGE_FORM, page, percent_encoded=True)
    return UrlRef(url)


def _parse_hub(form: str, text: str, percent_encoded: bool = False) -> HubRef:
    match = re.fullmatch(form, text)
    if not match or "--" in match["repo"] or ".." in match["repo"]:
        raise _bad_reference(f"{quote(text)} does not name a repo on the hub.")
    parts = match.groupdict()
    revision = parts["revision"] or parts.get("tag_revision") or parts.get("branch") or DEFAULT_REVISION
    path = (parts["path"] or "").strip("/")
    if percent_encoded:
        path = unquote(path)
    return HubRef(repo=parts["repo"], revision=unquote(revision), path=path, tag=parts["tag"])


def _parse_ollama(text: str) -> OllamaRef:
    match = re.fullmatch(_OLLAMA_FORM, text)
    if not match:
        raise InputError("bad-reference", f"{quote(text)} is not an Ollama name.", "Write ollama:NAME[:TAG].")
    name = f"{match['owner'] or 'library'}/{match['name']}"
    return OllamaRef(host=match["host"], name=name, tag=match["tag"] or "latest")


def _bad_reference(message: str) -> InputError:
    fix = "Write hf:OWNER/REPO, hf:OWNER/REPO:QUANT or hf:OWNER/REPO/FILE.gguf."
    return InputError("bad-reference", message, fix)
