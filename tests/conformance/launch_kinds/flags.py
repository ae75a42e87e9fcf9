"""Launches with one or two flags of any build, with good and bad values."""

import re

from ggufcheck.launch.flag_uses import FlagSet
from support.facts import TABLE

from ..flags import VALUES

# These would fetch a model, start another program, or move the server from where the request is sent.
LEFT_OUT = re.compile(r"^--(?:model|host|port|api-.*)$|hf|url|docker|connect|mcp|tools|agent|ssl")


def launches(random):
    every_flag = FlagSet.of_any_build(TABLE.timeline)
    names = [
        name
        for name in every_flag.names
        if not any("effect" in flag.facts or LEFT_OUT.search(flag.name) for flag in every_flag.forms(name))
    ]
    while True:
        words = []
        for name in random.sample(names, random.choice((1, 1, 2))):
            facts = random.choice(every_flag.forms(name)).facts
            words.append(name)
            for kind in facts["takes"]:
                words.append(random.choice([*VALUES[kind][:7], *facts.get("words", ())]))
        yield {"id": "flags", "recipe": {"base": "tiny-llama"}, "flags": words, "request": "completion"}
