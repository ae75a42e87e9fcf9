"""Decides which programs may be probed when a launch file or a plan names them, and not the user."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from ..util.files import Territory
from .install import Install, find_install, is_script

_BESIDE_THE_FILE = "lies in the folder or git work tree of the file that names it"


class Permission:
    """What may be run for the sake of some launch files. `registered` are the paths of `runtimes add`.

    The user's own programs may: those that are registered, or on PATH. Any other must lie outside the files'
    territory, and so must its libraries.
    """

    def __init__(self, files: Iterable[str], registered: Iterable[Path], *, runs_scripts: bool) -> None:
        self.files = tuple(files)
        self._territory = Territory(self.files)
        self._registered = list(registered)
        self._runs_scripts = runs_scripts

    def refusal_by_name(self, program: Path) -> str | None:
        """Why a program that is known by its name alone is not run. None if it may be."""
        is_renamed = Path(os.path.realpath(program)).name != program.name
        if is_renamed and program.parent in self._territory and not self._is_users_own(program):
            return "it is a link to a program of another name"
        return self._refusal(program)

    def refusal(self, install: Install) -> str | None:
        """Why no part of an install is run. None if what `narrowed` leaves may be."""
        main = install.given if install.given.is_file() else install.core
        if self._is_users_own(main):
            return None
        if main not in self._territory and any(library in self._territory for library in install.libraries):
            return f"a library of it {_BESIDE_THE_FILE}"
        return self._refusal(main)

    def narrowed(self, install: Install) -> Install:
        """The install without the neighbouring programs that may not be run."""
        programs = {name: file for name, file in install.programs.items() if not self._refusal(file)}
        return replace(install, programs=programs)

    def _refusal(self, program: Path) -> str | None:
        if self._is_users_own(program):
            return None
        if program in self._territory:
            return f"it {_BESIDE_THE_FILE}"
        if not self._runs_scripts and is_script(program):
            return "it is a script, which may do anything"
        return None

    def _is_users_own(self, program: Path) -> bool:
        real = os.path.realpath(program)
        # A relative entry of PATH, such as ".", leads to whatever folder one is in.
        on_path = (Path(folder, program.name) for folder in os.get_exec_path() if Path(folder).is_absolute())
        return real in self._registered_files or real in map(os.path.realpath, on_path)

    @cached_property
    def _registered_files(self) -> set[str]:
        files = list(self._registered)
        for path in self._registered:
            with suppress(InputError):
                install = find_install(path)
                files += [*install.programs.values(), *install.libraries]
        return set(map(os.path.realpath, files))
