"""A launch's flags, under the names and with the values that the start-up's formulas use."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...memory import uses_flash
from ...model import Capabilities, Launch
from ...model.backends import CPU

Changes = Mapping[str, Any]
"""Values for some settings, in place of a launch's. None restores a setting's default."""

POOLING_TYPES = {"none": 0, "mean": 1, "cls": 2, "last": 3, "rank": 4}
"""The numbers that stand for the kinds of pooling, in a file's keys as in `llama_pooling_type`."""
CACHE_SETTINGS = frozenset({"cache_k", "cache_v"})

_SAME_AS_FIELD = (
    "context",
    "batch",
    "ubatch",
    "slots",
    "kv_unified",
    "swa_full",
    "cache_k",
    "cache_v",
    "embedding",
    "reranking",
    "split_mode",
    "main_gpu",
)
_FLASH_SETTINGS = ("flash", "flash_is_on")
_SETTINGS = (*_SAME_AS_FIELD, *_FLASH_SETTINGS, "pooling", "gpus")
_NO_FLAGS = Launch()
_NOT_FOR_DRAFT = ("embedding", "pooling", "cache_k", "cache_v")
_FLASH_TYPES = {"on": "enabled", "bare": "enabled", "off": "disabled", "auto": "auto"}


class Settings(Mapping[str, Any]):
    """The settings in which a launch differs from one without flags. The others have the build's default.

    A field is read only when its setting is asked for, so launches that differ in other fields share a rule.
    """

    def __init__(self, launch: Launch, build: Capabilities, changes: Changes) -> None:
        self._launch = launch
        self._build = build
        self.changes = changes

    def __getitem__(self, name: str) -> Any:
        value = self.changes[name] if name in self.changes else self._given(name)
        if value is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        return filter(self.__contains__, _SETTINGS)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def among(self, names: Iterable[str]) -> frozenset[str]:
        """Those of some settings that are given."""
        return frozenset(filter(self.__contains__, names))

    def _given(self, name: str) -> Any:
        launch = self._launch
        if name == "embedding" and launch.reranking:  # the flag's handler sets it too
            return True
        if name in _SAME_AS_FIELD:
            value = getattr(launch, name)
            return None if value == getattr(_NO_FLAGS, name) else value
        if name in _FLASH_SETTINGS:
            return self._flash().get(name)
        if name == "pooling":
            return _pooling_of(launch)
        if name == "gpus":
            return gpus_of(launch)
        return None

    def _flash(self) -> Changes:
        launch = self._launch
        if launch.flash in _FLASH_TYPES:
            return flash_settings(launch.flash)
        if launch.program == "bench" and not uses_flash(launch, self._build):  # it has a default of its own
            return flash_settings("off")
        return {}


def _pooling_of(launch: Launch) -> int | None:
    """The handler of --reranking sets the pooling too, so the later of the two flags counts."""
    if launch.pooling in POOLING_TYPES and not _reranking_comes_last(launch):
        return POOLING_TYPES[launch.pooling]
    if launch.reranking:
        return POOLING_TYPES["rank"]
    return None


def gpus_of(launch: Launch) -> int | None:
    """Count the GPUs, as far as the launch tells and the start-up's tests need it."""
    if launch.devices is not None:
        return len(launch.devices)
    if launch.backend is None or "--rpc" in launch.flags:
        return None
    if launch.backend == CPU:
        return 0
    if launch.main_gpu <= 0:  # then it makes no difference whether there are more
        return 1
    return None


def flash_settings(flash: str) -> dict[str, Any]:
    """Return the settings for a value of --flash-attn. Builds without "auto" read the second."""
    return {"flash": _FLASH_TYPES[flash], "flash_is_on": flash != "off"}


def draft_settings(launch: Launch, settings: Settings) -> Changes:
    """Return the settings of the draft's context, which has its own cache types and no embeddings."""
    inherited = {name: value for name, value in settings.items() if name not in _NOT_FOR_DRAFT}
    own = {"cache_k": launch.draft_cache_k, "cache_v": launch.draft_cache_v}
    return inherited | {name: value for name, value in own.items() if value != getattr(_NO_FLAGS, name)}


def _reranking_comes_last(launch: Launch) -> bool:
    if not launch.reranking:
        return False
    rivals = [word for word in launch.flags if word.startswith(("--rerank", "--pooling"))]
    return bool(rivals) and rivals[-1].startswith("--rerank")
