"""The shell reader beside real Bash, on seeded scripts. A stand-in for the runtime prints its arguments."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from ggufcheck.launch.command import Command, FileView
from ggufcheck.launch.words import cause_in
from ggufcheck.launch_files import shell
from ggufcheck.launch_files.base import LaunchFile

BASH = "/bin/bash"
SEEDS = int(os.environ.get("GGUFCHECK_TEST_SEEDS", "150"))  # read before a fixture clears the environment
STAND_IN = r"""#!/bin/sh
printf '%s\037' "$(pwd)" "${LLAMA_ARG_X-none}" "$@" >> "$LOG"
printf '\036' >> "$LOG"
"""
START = """A='one two' B=dir/m-Q4.gguf C= N=3
L=(x "y z")
declare -A M=([k]=v ["a b"]='c d')
show() { local A=inner; llama-server "$#" "${1:-none}" $A "${@:2}"; }
pick() { if [ "$1" = x ]; then echo first; return; fi; echo "second $1"; }
"""
WORDS = (
    r"""
-m|--flag=1|a\ b|'$A'|"$A"|$A|${B}|$B/$N.gguf|"$B"x'y'|""|$C|"$C"|é→|${C:-d e}|"${C:-d e}"|${C-d}|${U:-"q r"}
${A:+-x "$A"}|${C:+-y}|"${L[@]}"|${L[@]}|"${L[*]}"|${L[1]}|"p${L[@]}s"|${#L[@]}|${#A}|"${L[@]:1}"|"${M[a b]}"
${B%.gguf}|${B##*/}|${B#*-}|${B%%/*}|${B/Q4/Q8}|"${A// /_}"|${B^^}|${B:2:3}|$((N * 2 + 1))|$((N / 2))|{a,b}.x
{1..3}|"$(basename "$B" .gguf)"|$(dirname "$B")|"$(pick x)"|$(pick "$N")|`echo a b`|$'t\tu'|"a\"b\\c\d"
~/m|"$@"
'{"k": 1}'|"{\"k\":$N}"|blk\.[0-9]\.x=CPU|.ffn_.*=CPU|sub/*.gguf|a#b|$(seq 2)|"$PWD"|${L[@]+"${L[@]}"}
"${!L[@]}"
"$(cd "$HERE/sub" 2>/dev/null; pwd)"|"${U:=set}"|$(printf '%s,' a b)|${M[k]}|"${L[-1]}"
""".replace("\n", "|")
    .strip("|")
    .split("|")
)
CONDITIONS = r"""[ -n "$C" ]
[ "$A" = "one two" ]
[[ $B == *.gguf ]]
[[ $B == "*.gguf" ]]
[[ -z $C && $N -gt 2 ]]
[[ ! ( $N -lt 4 || $A != one* ) ]]
[ $N -eq 3 -a -d sub ]
(( N > 3 ))
[[ $N =~ ^[0-9]+$ ]]
test -f sub/a.gguf
! true
[ ${#L[@]} -gt 2 ]""".splitlines()
GAPS = [" "] * 6 + ["  ", " \\\n  ", " \\\n", " `# note` \\\n ", " 2>/dev/null "]
TAILS = ["", "", "", " # note", " >/dev/null 2>&1", " 2>&1 | cat", " &\nwait", " || true"]


def statement(dice, depth):
    def word():
        return dice.choice(WORDS)

    def words():
        return "".join(dice.choice(GAPS) + word() for _ in range(dice.randint(1, 4)))

    def block():
        return "\n".join(statement(dice, depth + 1) for _ in range(dice.randint(1, 2)))

    def condition():
        return dice.choice(CONDITIONS)

    def jump():
        return dice.choice(["continue", "break"])

    simple = [
        *[lambda: f"llama-server{words()}{dice.choice(TAILS)}"] * 4,
        lambda: f"{dice.choice('AC')}={word()}",
        lambda: f"A+={word()}",
        lambda: f"A={word()} C={word()}{dice.choice(['', ' # note'])}",
        lambda: f"L+=({word()} # note\n {word()})",
        lambda: f"export LLAMA_ARG_X={dice.choice(['$N', 'a', '$B'])}",
        lambda: f"LLAMA_ARG_X={word()} llama-server {word()}",
        lambda: f"show {word()} {word()}",
        lambda: f"set -- {word()} {word()} z; shift",
        lambda: f"{condition()} && C={word()} || A={word()}",
        lambda: 'source "$HERE/more.sh"',
        lambda: 'cd "$HERE/sub"',
        lambda: "N=$((N + 1))",
        lambda: 'eval "llama-server $B -c $N"',
        lambda: "IFS=, read -ra L <<< 'p,q r'",
        lambda: "cat >/dev/null <<END\nllama-server $A\nEND",
    ]
    compound = [
        lambda: (
            f"if {condition()}; then\n{block()}\nelif {condition()}; then\n{block()}\nelse\n{block()}\nfi"
        ),
        lambda: f"for C in {word()} {word()}; do\n{condition()} && {jump()}\n{block()}\ndone",
        lambda: f"case {word()} in\n one*|-m)\n{block()}\n;;\n 3|'') {block()}\n;;\n *) {block()}\n;;\nesac",
        lambda: f"(\n{block()}\n)",
        lambda: f"for ((i{depth} = 0; i{depth} < 2; i{depth}++)); do\n{block()}\ndone",
        lambda: f"j{depth}=0\nwhile [ $j{depth} -lt 2 ]; do\nj{depth}=$((j{depth} + 1))\n{block()}\ndone",
    ]
    return dice.choice(simple + compound * (depth < 2))()


@pytest.mark.slow
@pytest.mark.skipif(
    not os.access(BASH, os.X_OK) or not Path("/proc").exists(), reason="it needs Linux's Bash"
)
def test_the_reader_gives_the_words_that_bash_gives(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.gguf").touch(), (tmp_path / "sub/b c.gguf").touch()
    (tmp_path / "more.sh").write_text("C=sourced\nreturn\nC=late\n")
    (tmp_path / "llama-server").write_text(STAND_IN)
    (tmp_path / "llama-server").chmod(0o755)
    log = tmp_path / "log"
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "LOG": str(log), "HOME": "/h", "HERE": str(tmp_path)}
    parent = Command(environment=environment, files=FileView(folders=(str(tmp_path),)))
    compared = 0
    unknown = []
    for seed in range(SEEDS):
        dice = random.Random(seed)
        path = tmp_path / "script.sh"
        path.write_text(START + "\n".join(statement(dice, 0) for _ in range(6)) + "\n", encoding="utf-8")
        log.write_text("")
        subprocess.run([BASH, path], cwd=tmp_path, env=environment, capture_output=True, check=False)
        real = [launch.split("\x1f")[:-1] for launch in log.read_text("utf-8").split("\x1e")[:-1]]
        file = LaunchFile(path, lambda name: Path(name).read_text("utf-8"))
        started = shell.commands(file, file.read(str(path)), [str(path)], parent)
        launches = [command for command in started if command.words[0] not in ("cat", "wait")]
        ours = [
            [launch.files.folders[0], launch.environment.get("LLAMA_ARG_X", "none"), *launch.words[1:]]
            for launch in launches
        ]
        if any(launch.doubt or cause_in(*launch.words) for launch in launches):
            unknown.append(seed)
            continue
        assert ours == real, f"seed {seed}:\n{path.read_text()}"
        compared += len(real)
    assert compared > 300
    assert len(unknown) <= SEEDS // 200, unknown
