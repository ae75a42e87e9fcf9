"""Follows a script's statements, and lists the programs that they start. Nothing is run.

Where only running would tell which way is taken, all are followed, and what they disagree on is unknown.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from tree_sitter import Node

from ...errors import InputError
from ...launch.command import Command, inline_text
from ...launch.parse import is_runtime, mentions_a_model
from ...launch.words import Word, cause_in, is_unknown, joined, unknown
from ..base import COST_OF_PARSING, LaunchFile, mistake
from . import syntax
from .builtins import DECLARATIONS, Builtins
from .conditions import any_holds, holds, negated
from .state import ARGUMENTS, State, Variable, as_array, merged
from .syntax import ASSIGNMENT, MAX_NESTING, NotUnderstood

_MAX_ROUNDS = 200
"""After so many rounds of a `while` loop, what it changes counts as unknown."""
_ROUNDS_OF_WAITING = 10
"""Likewise, for a `for` loop that starts no runtime and does not use its variable."""
_SIMPLE = ("command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments")
_SEQUENCES = ("program", "compound_statement", "do_group", "else_clause")
# An assignment at the start of a statement, of a value that is neither an argument nor the variable itself.
_OWN_ASSIGNMENT = re.compile(
    r"""(?m)(?:^|[;&|){]|\b(?:then|else|do|export|local))[ \t]*+"""
    r"""([A-Za-z_]\w*+)\+?=(?!"?\$\{?(?:\d|OPTARG|\1\b))"""
)
Step = Callable[[], object]


@dataclass
class _Exits:
    """The states in which a loop, a function or a sourced file was left early."""

    left: list[State] = field(default_factory=list)
    continued: list[State] = field(default_factory=list)


class Shell(Builtins):
    """One shell that reads a script."""

    def __init__(self, file: LaunchFile, parent: Command, name: str, arguments: Sequence[str]) -> None:
        super().__init__(file, parent)
        self.started: list[Command] = []
        self._functions: dict[str, tuple[Word, Node]] = {}
        self._source = Word()
        self._is_reached = True
        self._loops: list[_Exits] = []
        self._calls: list[_Exits] = []
        self._switches: set[str] = set()
        """The variables that hold `true` or `false`, and so may be used as commands."""
        self._depth = 0
        self._guards_passed = 0
        self._doubt: InputError | None = None
        self._unchecked: list[str] = []
        own = {"0": name, "BASH_SOURCE": name, "OPTIND": "1", "-": "hB"}
        self.state.variables = {key: as_array([value]) for key, value in own.items()}
        self.set(ARGUMENTS, as_array(arguments))

    def read(self, script: Word, node: Node | None = None) -> None:
        """Follow a script, or one node of it."""
        outer, self._source = self._source, script
        if node is None:
            self.file.count(COST_OF_PARSING * len(script))
            self.own_names.update(_OWN_ASSIGNMENT.findall(re.sub(r"(?m)^[ \t]*+#.*", "", script)))
            self._switches.update(re.findall(r"""\b(\w++)=["']?(?:true|false)\b""", script))
        self._follow(node or syntax.parse(str(script)))
        self._source = outer

    def output_of(self, script: Word) -> Word:
        outer = self.captures_output, self.state.output
        self.captures_output = True
        with self._subshell():
            self.state.output = Word()
            if script.lstrip().startswith("<"):
                self.print(unknown("a file's content"))
            elif not re.fullmatch(r"\s*#.*", script):
                self.read(script)
            output = self.state.output
        self.captures_output, self.state.output = outer
        return output.cut(0, len(output.rstrip("\n")))

    def start(self, words: Sequence[Word]) -> None:
        environment = dict(self.parent.environment)
        for name in self.state.variables:
            if name in self.state.exported or name in environment:
                environment.pop(name, None)
                if "0" in (items := self.variable(name)):
                    environment[name] = items["0"]
        self.file.count(len(environment))
        command = self.parent._replace(
            words=tuple(words),
            environment=environment,
            files=self.parent.files._replace(folders=self.state.folders),
            unchecked=(*self.parent.unchecked, *self._unchecked),
            doubt=self._doubt,
        )
        self.started.append(command)

    # Statements

    def _follow(self, node: Node) -> None:
        if not self._is_reached or node.type == "comment":
            return
        self.file.step()
        self._depth += 1
        if self._depth > MAX_NESTING * 2:
            raise mistake(f"Its statements and calls nest deeper than the limit of {MAX_NESTING * 2}.")
        try:
            self._statement(node)
        except NotUnderstood:
            self._give_up(node)
        self._depth -= 1

    def _give_up(self, node: Node) -> None:
        """What a statement does is not known, and so neither is any launch after it."""
        place = self._source.cut(node.start_byte, node.start_byte + 1).place
        where = self.file.line_of(place) if place else "A command"
        message = f"{where} has shell syntax that is wrong, or that ggufcheck does not read."
        fix = "Check it with `bash -n`. If it is right, put `ggufcheck run --` before the runtime."
        self._doubt = self._doubt or InputError("shell-script", message, fix)
        self.state.status = None
        if mentions_a_model(self._text(node)):
            self.start([unknown("a command")])

    def _text(self, node: Node) -> Word:
        return self._source.cut(node.start_byte, node.end_byte)

    def _statement(self, node: Node) -> None:
        kind, children = node.type, node.named_children
        opener = node.children[0].type if node.children else ""
        if kind in _SIMPLE or (kind == "test_command" and opener == "["):
            self._simple_command(node)
        elif opener == "[[":
            self.state.status = holds(self, syntax.listed_words(self._text(node).cut(2, -2)), is_double=True)
        elif opener == "((":
            self._arithmetic(self._text(node).cut(2, -2))
        elif any(child.is_missing for child in node.children):
            raise NotUnderstood
        elif kind in _SEQUENCES:
            self._sequence(children)
        elif kind == "subshell":
            with self._subshell():
                self._sequence(children)
        elif any(child.is_error for child in children):
            raise NotUnderstood
        elif kind == "list":
            self._list(node)
        elif kind == "pipeline":
            self._pipeline(children)
        elif kind == "redirected_statement":
            self._redirected(node)
        elif kind == "negated_command":
            self._sequence(children)
            self.state.status = negated(self.state.status)
        elif kind == "function_definition":
            self._functions[self._text(children[0])] = self._source, _field(node, "body")
        elif kind == "if_statement":
            self._if([node, *(child for child in children if child.type in ("elif_clause", "else_clause"))])
        elif kind == "case_statement":
            self._case(node)
        elif kind == "for_statement":
            self._for(node)
        elif kind == "c_style_for_statement":
            self._counting_loop(node)
        elif kind == "while_statement":
            condition = partial(self._sequence, [child for child in children if child.type != "do_group"])
            is_endless = re.match(r"while\s+(?:true|:|\[+ (?:1|true) \]+)[\s;]", self._text(node)) is not None
            body = partial(self._follow, _field(node, "body"))
            self._loop(condition, body, until=opener == "until", is_endless=is_endless)
        else:
            raise NotUnderstood

    def _sequence(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if node.next_sibling and node.next_sibling.type == "&" and self._is_reached:
                with self._subshell():
                    self._follow(node)
            else:
                self._follow(node)

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        outer = self.state, self._loops, self._calls, self._is_reached
        self.state, self._loops, self._calls = self.state.copy(), [], []
        try:
            yield
        finally:
            inner = self.state
            self.state, self._loops, self._calls, self._is_reached = outer
            self.state.status, self.state.output = inner.status, inner.output

    def _pipeline(self, parts: Sequence[Node]) -> None:
        output = self.state.output
        for part in parts:
            # tree-sitter takes `a && b > f | c` for `{ a && b; } > f | c`.
            if part.type == "redirected_statement" and part.children[0].type == "list":
                self._follow(part)
                continue
            with self._subshell():
                self._follow(part)
        self.state.output, self.state.status = output, None
        self.print(unknown("a command's output"))

    def _redirected(self, node: Node) -> None:
        body = node.child_by_field_name("body")
        output = self.state.output
        if body:
            self._follow(body)
        for redirection in node.children_by_field_name("redirect"):
            if body and body.type != "list" and re.match(r"[1&]?>", self._text(redirection)):
                self.state.output = output
            if redirection.type != "heredoc_redirect" or not self._is_reached:
                continue
            is_shown = re.match(r"(?:sudo )?(?:cat|tee|read|:)\s", self._text(node))
            if not is_shown and mentions_a_model(self._text(redirection)):
                self.start([unknown("a here-document")])
            self._sequence([child for child in redirection.children if child.type == "pipeline"])
            for following in redirection.children_by_field_name("right"):
                self._choose(None, partial(self._follow, following), _nothing)

    def _arithmetic(self, written: Word) -> None:
        value = self.known(self.arithmetic(written))
        self.state.status = None if value is None else value != "0"

    # Choices

    def _decide(self, condition: Step) -> bool | None:
        self.has_assumed, self.misses_file, self.cause = False, False, None
        condition()
        return self.state.status

    def _choose(self, answer: bool | None, if_true: Step, if_false: Step) -> None:
        """Take one of two ways, or both. A guard against what is missing now does not end the reading."""
        if not self._is_reached:
            return
        cause, has_assumed, before = self.cause, self.has_assumed, self.state
        if answer is None:
            ends = [self._way(before, if_true, status=True), self._way(before, if_false, status=False)]
            self._join(ends, cause)
            return
        taken, other = (if_true, if_false) if answer else (if_false, if_true)
        if not has_assumed:
            taken()
            return
        early, started = self._early_exits(), len(self.started)
        passed, misses_file = self._guards_passed, self.misses_file
        self._way(before, taken, status=answer)
        has_launched = any(map(_is_launch, self.started[started:]))
        # A search for a file that ends at a guard has failed as a whole, and its first choice stands.
        has_ended = not self._is_reached or (misses_file and passed != self._guards_passed)
        if has_ended and early == self._early_exits() and not has_launched:
            self._guards_passed += 1
            self._way(before, other, status=not answer)
        self.has_assumed = True

    def _early_exits(self) -> int:
        """How often a loop or a function has been left early."""
        states = [state for loop in self._loops for state in (*loop.left, *loop.continued)]
        return len(states) + sum(len(call.left) for call in self._calls)

    def _way(self, before: State, step: Step, *, status: bool) -> State | None:
        self.file.count(len(before.variables))
        self.state, self._is_reached = before.copy(), True
        self.state.status = status
        step()
        return self._here()

    def _here(self) -> State | None:
        return self.state if self._is_reached else None

    def _join(self, states: Sequence[State | None], cause: str | None = None) -> None:
        state = merged(states, cause)
        self.state, self._is_reached = state or self.state, state is not None

    def _list(self, node: Node) -> None:
        first, *rest = node.named_children
        answer = self._decide(partial(self._follow, first))
        following = partial(self._sequence, rest)
        if any(child.type == "&&" for child in node.children):
            self._choose(answer, following, _nothing)
        else:
            self._choose(answer, _nothing, following)

    def _if(self, clauses: Sequence[Node]) -> None:
        if not clauses:
            self.state.status = True
        elif clauses[0].type == "else_clause":
            self._follow(clauses[0])
        else:
            then = next((child.start_byte for child in clauses[0].children if child.type == "then"), 0)
            own = [child for child in clauses[0].named_children if child not in clauses]
            answer = self._decide(partial(self._sequence, [part for part in own if part.start_byte < then]))
            body = partial(self._sequence, [part for part in own if part.start_byte > then])
            self._choose(answer, body, partial(self._if, clauses[1:]))

    def _case(self, node: Node) -> None:
        start = _field(node, "value").start_byte
        value = self.text(self._source.cut(start, syntax.end_of_word(self._source, start)))
        items = [child for child in node.children if child.type == "case_item"]
        if any(child.type in (";&", ";;&") for item in items for child in item.children):
            raise NotUnderstood
        before, ends, cause = self.state, [], None
        for item in items:
            close = next(child.start_byte for child in item.children if child.type == ")")
            patterns = self._source.cut(item.start_byte + (item.children[0].type == "("), close)
            self.state, self.has_assumed, self.cause = before, False, None
            written = patterns.matches(r"""(?:"[^"]*"|'[^']*'|\\.|\([^)]*\)|[^\s|\\])+""")
            answer = any_holds([self.matches(value, self.pattern(pattern)) for pattern in written])
            cause = cause or self.cause
            if answer is not False:
                body = [child for child in item.named_children if child.start_byte > close]
                ends.append(self._way(before, partial(self._sequence, body), status=True))
            if answer:
                break
        else:
            ends.append(before)
        self._join(ends, cause)

    # Loops

    def _for(self, node: Node) -> None:
        variable, body = _field(node, "variable"), partial(self._follow, _field(node, "body"))
        name = self._text(variable)
        _, *written = syntax.simple_command(self._source, variable.end_byte).words or [Word(), Word('"$@"')]
        items = self.words(written)
        exits = _Exits()
        started = len(self.started)
        only_counts = not re.search(rf"\b{re.escape(name)}\b", self._text(_field(node, "body")))
        for count, item in enumerate([unknown(name)] if node.children[0].type == "select" else items):
            if not self._is_reached:
                break
            self.set(name, as_array([item]))
            if is_unknown(item):  # it may stand for any number of items
                self._loop(None, body)
            elif (
                only_counts
                and count == _ROUNDS_OF_WAITING
                and not any(map(_is_launch, self.started[started:]))
            ):
                self._loop(None, body)
                break
            else:
                self._round(body, exits)
        self._join([self._here(), *exits.left])

    def _counting_loop(self, node: Node) -> None:
        body = _field(node, "body")
        head = re.match(
            r"for\s*\(\(([^;]*);([^;]*);([^;]*)\)\)", self._source[node.start_byte : body.start_byte]
        )
        if not head:
            raise NotUnderstood
        first, condition, step = map(Word, head.groups())
        self.arithmetic(first)
        test = partial(self._arithmetic, condition if condition.strip() else Word("1"))
        self._loop(test, partial(self._follow, body), after=partial(self.arithmetic, step))

    def _round(self, body: Step, exits: _Exits) -> None:
        self._loops.append(exits)
        body()
        self._loops.pop()
        self._join([self._here(), *exits.continued])
        exits.continued.clear()

    def _loop(
        self,
        condition: Step | None,
        body: Step,
        *,
        after: Step | None = None,
        until: bool = False,
        is_endless: bool = False,
    ) -> None:
        """Repeat while that is certain. After that, one more round stands for all the others."""
        exits = _Exits()
        is_last = False
        for count in range(_MAX_ROUNDS + 2):
            answer = self._decide(condition) if condition else None
            if not self._is_reached or answer is until:
                break
            before, started = self.state.copy(), len(self.started)
            if answer is None:
                exits.left.append(before)
            self._round(body, exits)
            if after and self._is_reached:
                after()
            repeats = (is_last or is_endless) and self._drop_repeats(started)
            if is_last or not self._is_reached:
                break
            if exits.left or repeats or count == _MAX_ROUNDS or self.state.variables == before.variables:
                is_last = True
                self._join([before, self.state])
        self._join([self._here(), *exits.left])

    def _drop_repeats(self, first: int) -> bool:
        """Drop what a loop has started once more. Returns whether there was a launch among that."""
        earlier, new = self.started[:first], self.started[first:]
        self.file.count(len(earlier) * len(new))
        self.started[first:] = [command for command in new if command not in earlier]
        return any(_is_launch(command) and command in earlier for command in new)

    # Commands

    def _simple_command(self, node: Node) -> None:
        command = syntax.simple_command(self._source, node.start_byte)
        if self._source[command.end : node.end_byte].strip():
            raise NotUnderstood
        written = list(command.words)
        count = next(
            (index for index, word in enumerate(written) if not ASSIGNMENT.match(word)), len(written)
        )
        assignments, written = written[:count], written[count:]
        if written and written[0] in DECLARATIONS:
            self.declare(written[0], written[1:])
            self.state.status = True
            return
        switch = re.fullmatch(r'"?\$\{?(\w+)\}?"?', " ".join(written))
        if switch and switch[1] in self._switches:
            value = self.known(self.text(written[0]))
            self.state.status = None if value is None else value != "false"
            return
        self.state.status = self.state.status if "$?" in "".join(command.words) else True
        words = self.words(written)
        hidden: dict[str, Variable | None] = {}
        for assignment in assignments:
            name, items = self.assignment(assignment)
            hidden.setdefault(name, self.state.variables.get(name))
            self.set(name, items)
        if words:
            output, only_now = self.state.output, hidden.keys() - self.state.exported
            self.state.exported = self.state.exported.union(hidden)
            self._command(words, command.here_string)
            self.state.exported = self.state.exported.difference(only_now)
            self._restore(hidden)
            if command.hides_output:
                self.state.output = output

    def _restore(self, hidden: dict[str, Variable | None]) -> None:
        for name, items in hidden.items():
            self.state.variables.pop(name, None)
            if items is not None:
                self.state.variables[name] = items

    def _command(self, words: Sequence[Word], here_string: Word | None) -> None:
        name, *arguments = words
        if name in self._functions:
            self._call(*self._functions[name], {ARGUMENTS: as_array(arguments)})
        elif name in ("source", ".") and arguments:
            self._include(*arguments)
        elif name == "eval" and not cause_in(*arguments[:1]) and not is_unknown("".join(arguments)):
            self.read(joined(text for word in arguments for text in (word, " ")))
        elif name == "eval":
            self.start([unknown(cause_in(*arguments) or "")])
        elif name in ("break", "continue", "return", "exit"):
            self._leave(name, next(iter(arguments), None))
        elif name == "exec" and arguments:
            self.start(words if arguments[0].startswith("-") else arguments)
            self._is_reached = False
        elif name in ("command", "builtin") and arguments and not arguments[0].startswith("-"):
            self.state.status = self.run(arguments, here_string)
        elif name == "time" and arguments and arguments[0] in self._functions:
            self._command(arguments, here_string)
        else:
            self.state.status = self.run(words, here_string)

    def _leave(self, command: str, number: str | None) -> None:
        if command in ("break", "continue"):
            if not self._loops:
                return
            loop = self._loops[
                -min(int(number[:3]) if number and number.isdecimal() else 1, len(self._loops))
            ]
            (loop.left if command == "break" else loop.continued).append(self.state.copy())
        else:
            self.state.status = number == "0" if number and number.isdecimal() else None
            if command == "return" and self._calls:
                self._calls[-1].left.append(self.state.copy())
        self._is_reached = False

    def _call(self, source: Word, body: Node | None, hidden_by: dict[str, Variable]) -> None:
        """Follow a function, or with no `body` a whole file. It has some variables of its own."""
        hidden = {name: self.state.variables.get(name) for name in hidden_by}
        self.state.variables |= hidden_by
        self._calls.append(_Exits())
        if body:
            self.shadowed.append(hidden)
        self.read(source, body)
        if body:
            self.shadowed.pop()
        self._join([self._here(), *self._calls.pop().left])
        self._restore(hidden)

    def _include(self, path: Word, *arguments: Word) -> None:
        if cause_in(path) or path.startswith("<("):
            raise NotUnderstood
        text = inline_text(self.parent.files._replace(folders=self.state.folders), path)
        here = self.local(path)
        if text is not None:
            script = Word(text)
        elif here and os.path.lexists(here):
            script = self.file.read(here)
        else:
            self._unchecked.append(
                f"{Path(path).name}, which the script sources: it is not to be found here."
            )
            self.state.status = None
            return
        own = {"BASH_SOURCE": as_array([path])} | ({ARGUMENTS: as_array(arguments)} if arguments else {})
        outer = self.masks_secrets
        self.masks_secrets |= bool(here) and (".env" in Path(path).name or self.file.is_users(str(here)))
        self._call(script, None, own)
        self.masks_secrets = outer


def _is_launch(command: Command) -> bool:
    return any(map(is_runtime, command.words))


def _field(node: Node, name: str) -> Node:
    child = node.child_by_field_name(name)
    if child is None:
        raise NotUnderstood
    return child


def _nothing() -> None:
    pass
