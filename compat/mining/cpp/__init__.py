"""Reads C++. The package itself offers the search in plain text, which is all that most extractors need.

    text.py         finds functions, if-else chains, cases, tables and messages, without parsing
    syntax.py       parses with tree-sitter
    index.py        looks up the functions, structs and constants of a source tree
    values.py       what an expression can evaluate to
    interpreter.py  runs code on symbols: variables, branches and the demands that the code makes
    expressions.py, statements.py, loops.py, calls.py   its tables of what each kind of syntax does
    clauses.py      writes demands down for the support table

The loader, the start-up and the back ends in extractors/ each give the interpreter a table of modelled calls.
"""

from .text import (
    STRING,
    IfBranch,
    block,
    body_after,
    branches_at,
    capture,
    cases,
    closing,
    compared,
    ends_with_jump,
    enumerators,
    find_message,
    find_messages,
    function,
    if_chain,
    ifs,
    name_pairs,
    name_table,
    strings,
    thrown_messages,
    unconditional,
    unquote,
    without_comments,
)

__all__ = [
    "STRING",
    "IfBranch",
    "block",
    "body_after",
    "branches_at",
    "capture",
    "cases",
    "closing",
    "compared",
    "ends_with_jump",
    "enumerators",
    "find_message",
    "find_messages",
    "function",
    "if_chain",
    "ifs",
    "name_pairs",
    "name_table",
    "strings",
    "thrown_messages",
    "unconditional",
    "unquote",
    "without_comments",
]
