"""A recipe's facts, without a whole check."""

import io

from ggufcheck.cells.headers import HeaderReader
from ggufcheck.sources import local
from ggufcheck.store.cache import Cache
from ggufcheck.table.directory import DataDirectory
from ggufcheck.table.upstream import SupportTable

from .recipe import build

TABLE = SupportTable(DataDirectory.shipped("llama.cpp"))


class Chunks:
    def __init__(self, data, step=1 << 20, sized=True):
        self.file, self.step, self.size = io.BytesIO(data), step, len(data) if sized else None

    def read(self, count):
        return self.file.read(self.step)


def read(path):
    return HeaderReader(Cache(None, print)).read(local.select(path).files[0]).facts


def facts_of(recipe, path):
    build(recipe, path)
    return read(path)
