"""A recipe's facts, without the pipeline."""

from ggufcheck.pipeline.reading import Reader
from ggufcheck.runtimes import Table
from ggufcheck.runtimes.folder import Folder
from ggufcheck.sources import local

from .recipe import build

TABLE = Table(Folder.shipped("llama.cpp"))


def read(path):
    return Reader().read(local.select(path).files[0]).facts


def facts_of(recipe, path):
    build(recipe, path)
    return read(path)
