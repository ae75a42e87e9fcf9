"""Turns the user's name for a runtime into a target that a model can be checked against.

The support table is imported late, since a command that finds its result in the cache never needs it.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from ..header.facts import Facts
from ..launch.command import Package
from ..launch.launch import Launch
from ..memory.amounts import Machine
from ..memory.machine import installed_ram, with_detected
from ..table.capabilities import Runtime
from ..table.profiles import upstream_profile
from ..table.target import Target
from ..util.files import cache_folder
from ..util.formatting import closest_match, command_line
from .registry import is_cacheable, is_on_disk, refuse_empty, registered

if TYPE_CHECKING:
    from ..probe.install import Install
    from ..probe.permission import Permission
    from ..table.upstream import SupportTable

_BUILD_NAME = "latest|b[1-9][0-9]{1,5}"

TargetFactory = Callable[[Facts | None, Launch], Target]
"""Gives the target for a model and its flags. Only an installed program's target depends on them."""


class RuntimeResolver:
    """Resolves each runtime name once, against the current support table."""

    def __init__(self) -> None:
        self._factories: dict[str, TargetFactory] = {}
        self._permissions: dict[str, Permission] = {}
        self._find_gpus = cache(lambda name: self.target(name).find_gpus)
        self._with_detected = cache(with_detected)
        self.detects_memory = True

    def restrict(self, name: str, files: Sequence[str], *, runs_scripts: bool = False) -> None:
        """Record that these files name a runtime, so that nothing which came with them is run for it.

        A name that is resolved already keeps its target: the user gave it, or nothing is left to run.
        """
        if name in self._factories or name in registered() or is_cacheable(name):
            return
        from ..probe.permission import Permission

        earlier = self._permissions[name].files if name in self._permissions else ()
        all_files = dict.fromkeys((*earlier, *files))
        self._permissions[name] = Permission(
            all_files, map(_path_of, registered()), runs_scripts=runs_scripts
        )

    def add_image(self, image: Package) -> None:
        """Make a command's image known under its name, which is then never taken for a path."""
        from ..table.current import current_table

        self._factories[image.name] = _constant(_from_package(image, current_table()))

    def resolve(self, name: str) -> TargetFactory:
        """Find the runtime that a name stands for. Raises InputError if there is none."""
        from ..table.current import current_table

        if name not in self._factories:
            self._factories[name] = resolve_runtime(name, current_table(), self._permissions.get(name))
        return self._factories[name]

    def target(self, name: str) -> Target:
        """The target of a runtime for no model in particular."""
        return self.resolve(name)(None, Launch())

    def is_local(self, name: str) -> bool:
        """Whether a name has been resolved to a program that runs on this machine."""
        return name in self._factories and self._find_gpus(name) is not None

    def with_detected_memory(self, given: Machine, names: Sequence[str], backend: str | None) -> Machine:
        """Fill in the sizes that were not given with this machine's, if all these runtimes run on it."""
        if not self.detects_memory or not names or not all(map(self.is_local, names)):
            return given
        machines = [self._with_detected(given, self._find_gpus(name), backend) for name in names]
        if given in machines:
            return given
        return max(machines, key=lambda machine: len(machine.vram))  # a build for the CPU leaves the GPUs out

    def install(self, name: str) -> "Install | None":
        """The llama.cpp on this machine that a name stands for, as far as it may be run."""
        from ..launch.containers import runtime_package
        from ..probe.install import find_install

        package = runtime_package(name)
        if not is_on_disk(name) or (package and package.entrypoint):
            return None
        try:
            install = find_install(_path_of(name))
        except InputError:  # such as a source tree, or Ollama
            return None
        permission = self._permissions.get(name)
        if not permission:
            return install
        return None if permission.refusal(install) else permission.narrowed(install)


def resolve_runtime(
    name: str, table: "SupportTable", permission: "Permission | None" = None
) -> TargetFactory:
    """Find the runtime that a build, release, version line, path or registered name stands for.

    With a `permission`, a file gave the name, and only what that allows is run.
    """
    if re.fullmatch(_BUILD_NAME, name) and not is_on_disk(name):  # which spares the imports below
        return _constant(_upstream_target(name, table))
    from ..launch import containers
    from ..table import apps

    refuse_empty(name)
    package = containers.runtime_package(name)
    is_unpacked_archive = package and not package.entrypoint and os.path.isdir(name)  # noqa: PTH112
    if package and not is_unpacked_archive:
        return _constant(_from_package(package, table))
    if is_on_disk(name):
        return _from_path(_path_of(name), name, table, permission)
    try:
        return _constant(named_target(name, table))
    except InputError as error:
        if os.path.lexists(name):
            return _from_path(Path(name), name, table, permission)
        app, _, _ = name.partition(":")
        close = closest_match(app.lower(), [*apps.NAMES, *registered()])
        if close and not apps.split(name):
            raise InputError(error.code, error.message, f"Did you mean {close}:VERSION?") from None
        raise


def _path_of(name: str) -> Path:
    entry = registered().get(name)
    return Path(os.path.expanduser(entry["path"] if entry else name))  # noqa: PTH111 (never raises)


def _constant(target: Target) -> TargetFactory:
    def factory(facts: Facts | None, launch: Launch) -> Target:
        return target

    return factory


def _from_package(package: Package, table: "SupportTable") -> Target:
    if not package.runtime:
        fix = "Give the build instead: the image prints it when it is run with --version."
        raise InputError("unknown-runtime", f"The name of the image {package.name} tells no build.", fix)
    target = named_target(package.runtime, table)._replace(backend=package.backend)
    if not package.is_floating:
        return target
    version = target.runtime.version
    if not package.runtime.endswith("latest"):
        owner, *_ = upstream_profile().image["owners"]
        note = f"{package.name} is {version} at most: the project moved then. Change the owner to {owner}."
        return target._replace(runtime=target.runtime._replace(notes=(note,)))
    notes = target.runtime.notes
    if target.timeline is table.timeline:
        version, notes = f"{version}, of {table.date}", ()
    note = (
        f"{package.name} is a floating tag, and is taken as {version}, the newest that "
        "ggufcheck knows. The image that you have pulled may be another."
    )
    return target._replace(runtime=target.runtime._replace(notes=(*notes, note)), is_floating=True)


def named_target(name: str, table: "SupportTable") -> Target:
    """The target for a build, a version line or a release. Only the support table is asked."""
    from ..table import apps
    from ..table.current import downstream

    app = apps.split(name)
    if app and app.name in apps.TARGETS:
        runtime = Runtime(name=app.name, version=app.version, build=None, commit=None)
        return apps.TARGETS[app.name](runtime, table)
    if app:
        return apps.release_target(downstream(app.name, table), app.version)
    return _upstream_target(name, table)


def _upstream_target(name: str, table: "SupportTable") -> Target:
    from ..table.upstream import resolve

    runtime = resolve(name, table)
    if not runtime.build and not runtime.commit:  # a release past the support table
        fix = "Give the line that its --version prints, or run `ggufcheck runtimes update`."
        return Target(runtime=runtime, fix=fix)
    if not runtime.build:
        return Target(runtime=runtime)
    return Target(runtime=runtime, timeline=table.timeline, builds=(runtime.build, runtime.build))


def _from_path(
    path: Path, name: str, table: "SupportTable", permission: "Permission | None"
) -> TargetFactory:
    from ..probe import front_ends
    from ..probe.devices import gpus_of_program
    from ..probe.install import find_install
    from .installed import InstalledRuntime

    if not os.path.exists(path):  # noqa: PTH110 (never raises)
        raise InputError("unknown-runtime", f"There is no file or folder {path}.", "Check the path.")
    mined = _from_source_tree(path, name, table) if path.is_dir() else None
    if mined:
        return _constant(mined)
    front_end = front_ends.front_end_name(path)
    if front_end:
        refusal = permission and front_ends.must_be_run(path) and permission.refusal_by_name(path)
        if refusal:
            return _constant(_not_run(path, name, refusal))
        target = named_target(front_ends.release_of(path, front_end), table)
        if front_ends.serves_elsewhere(front_end):
            return _constant(target)
        find_gpus = cache(partial(gpus_of_program, devices=None, backend=None, ram=installed_ram()))
        return _constant(target._replace(find_gpus=find_gpus))
    try:
        install = find_install(path)
        if permission:
            refusal = permission.refusal(install)
            if refusal:
                return _constant(_not_run(path, name, refusal))
            install = permission.narrowed(install)
        return InstalledRuntime(install, name, table).target
    except InputError:
        stated = _stated_by_lm_studio(path, table)
        if stated:
            return _constant(stated)
        raise


def _from_source_tree(folder: Path, name: str, table: "SupportTable") -> Target | None:
    from ..mining import is_source_tree, mine_tree
    from ..mining.review.known_models import wrong_verdicts
    from ..table.upstream import UPSTREAM

    if not is_source_tree(folder):
        return None
    runtime = Runtime(name=UPSTREAM, version=name, build=None, commit=None)
    timeline = mine_tree(folder, cache_folder() / "trees", table, judge=wrong_verdicts)
    return Target(runtime=runtime, timeline=timeline, builds=(1, 1), evidence="source")


def _stated_by_lm_studio(folder: Path, table: "SupportTable") -> Target | None:
    """The target for an engine's folder that has nothing to probe, from what its own files say."""
    from ..probe.install import engine_version, stated_build

    build = stated_build(folder)
    if build:
        target = named_target(build, table)
        note = "The engine was not probed. Its build is the one that its release notes name."
        return target._replace(runtime=target.runtime._replace(notes=(note,)), is_llama_server=False)
    version = engine_version(folder)
    if version:
        return named_target(f"lm-studio:{version}", table)
    return None


def _not_run(path: Path, name: str, reason: str) -> Target:
    """The target for a program that may not be probed, with the command that allows it."""
    aliases = chain(["mine"], map("mine{}".format, count(2)))
    alias = next(alias for alias in aliases if alias not in registered())
    command = command_line(["ggufcheck", "runtimes", "add", alias, str(path.absolute())])
    note = f"{name} was not run to find its build: {reason}."
    return Target(
        runtime=Runtime(name="llama.cpp", version=name, build=None, commit=None, notes=(note,)),
        fix=f"If you trust it, run `{command}` once.",
    )
