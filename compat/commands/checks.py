"""The commands that check something: `check`, `inspect`, `convertible`, `sweep`, `diagnose` and `explain`."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..errors import InputError
from ..util.formatting import closest_match, quote
from . import console, options

if TYPE_CHECKING:
    from ..results import Report


@click.command(cls=options.WithRuntimeFlags)
@click.argument("refs", metavar="REF...", nargs=-1, type=options.PATH)
@click.option(
    "-hf",
    "--hf-repo",
    "repos",
    metavar="OWNER/REPO[:QUANT]",
    multiple=True,
    type=options.TEXT,
    help="Check the files that each runtime's own -hf would download.",
)
@options.runtime(
    "-r",
    "--runtime",
    "runtimes",
    multiple=True,
    help=f"{options.RUNTIME_HELP} Also `installed` or `all`; may be repeated. "
    "Default: a launch file's own, $GGUFCHECK_RUNTIME, what is installed, or latest.",
)
@options.runtime(
    "--upgrade-to",
    help="Show only what changes from the present runtime to this one, and exit with 1 only if something "
    "breaks. REF may then be a sweep's plan.",
)
@click.option(
    "--mmproj", metavar="REF", type=options.PATH, help="The multimodal projector to load with the model."
)
@click.option(
    "--source",
    metavar="REF",
    type=options.PATH,
    help="Compare with the model that it was converted from: hf:OWNER/REPO, a folder, or auto.",
)
@options.request
@options.ram
@options.vram
@options.unified
@options.backend
@options.ignore
@options.no_models
@options.maps
@options.skip_unrelated
@click.option("--diff", is_flag=True, help="Print the corrections to launch files as a unified diff.")
@click.option("--write", is_flag=True, help="Correct launch files, and check them again.")
@click.option("--strict", is_flag=True, help="Exit with 1 on warnings too.")
@options.exact
@options.offline
@options.db
@options.formats(*options.REPORT_FORMATS)
@options.verbose
def check(
    refs: tuple[str, ...],
    repos: tuple[str, ...],
    runtimes: tuple[str, ...],
    upgrade_to: str | None,
    mmproj: str | None,
    source: str | None,
    requests: tuple[str, ...],
    ram: str | None,
    vram: str | None,
    unified: str | None,
    backend: str | None,
    ignore: tuple[str, ...],
    no_models: bool,
    maps: tuple[str, ...],
    skip_unrelated: bool,
    diff: bool,
    write: bool,
    strict: bool,
    exact: bool,
    offline: bool,
    db: str | None,
) -> None:
    """Tell whether models will load (the default command).

    REF is a file, a folder, a URL, hf:OWNER/REPO[:QUANT], hf:OWNER/REPO/FILE or ollama:NAME;
    or a launch file: llama-swap's configuration, presets, a Compose file, a systemd unit or a Modelfile.
    Flags after -- are llama-server's own.

    Exit status: 0 all load, 1 one will fail, 2 something could not be checked, 3 a verdict is unknown.

    \b
      ggufcheck hf:OWNER/REPO:Q4_K_M --runtime b9894
      ggufcheck model.gguf -r b8606 -r latest
      ggufcheck config.yaml --upgrade-to b9894
      ggufcheck hf:OWNER/REPO --vram 24G -- --ctx-size 32768 -ngl 99
    """
    from ..checking import check as check_api
    from ..report import verdicts

    if not refs and not repos:
        raise click.MissingParameter(param_type="argument", param_hint="'REF...'")
    with console.progress("Reading headers") as progress:
        run_check = partial(
            check_api.check,
            [*refs, *(f"-hf {repo}" for repo in repos)],
            runtimes or None,
            upgrade_to=upgrade_to,
            flags=options.runtime_flags(),
            mmproj=mmproj,
            source=source,
            no_models=no_models,
            map=maps,
            requests=requests,
            ram=ram,
            vram=vram,
            unified=unified,
            backend=backend,
            ignore=ignore,
            database=options.sqlite(db),
            offline=offline,
            exact=exact,
            keep_going=True,
        )
        report = run_check(progress=progress) if not diff and not write else None
    if report is None:
        from . import corrections

        corrections.run(refs, run_check, diff=diff, write=write, strict=strict, skip_unrelated=skip_unrelated)
        return
    if skip_unrelated:
        report = options.without_unrelated(report)
    if upgrade_to is None:
        console.show(report, verdicts.write, strict)
    else:
        from ..report import upgrade

        console.show(report, upgrade.write, strict)
    console.finish(report, strict)


@click.command()
@click.argument("refs", metavar="REF...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--diff",
    is_flag=True,
    help="Show what changed from the first of two models to the second, or since one's earlier revision.",
)
@click.option("--template", is_flag=True, help="Print the chat template in full.")
@options.exact
@options.offline
@options.db
@options.formats()
@options.verbose
def inspect(
    refs: tuple[str, ...], diff: bool, template: bool, exact: bool, offline: bool, db: str | None
) -> None:
    """Show what the headers of models say.

    \b
      ggufcheck inspect hf:OWNER/REPO:Q4_K_M
      ggufcheck inspect old.gguf new.gguf --diff
    """
    from ..checking import inspect as inspect_api
    from ..report import document, facts

    if diff:
        if len(refs) > 2:
            raise click.UsageError("--diff takes one or two models.")
        _compare(refs, options.sqlite(db), offline)
        return
    with console.progress("Reading headers") as progress:
        report = inspect_api.inspect(
            refs,
            database=options.sqlite(db),
            offline=offline,
            exact=exact,
            keep_going=True,
            progress=progress,
        )
    if console.wants_json():
        console.document(document.of_inspect(report))
    else:
        with console.page() as page:
            facts.write(page, report, template)
    console.finish(report)


def _compare(refs: tuple[str, ...], database: Path, offline: bool) -> None:
    from ..checking import inspect as inspect_api
    from ..report import document, facts

    with console.progress("Reading headers") as progress:
        report, differences = inspect_api.compare(refs, database=database, offline=offline, progress=progress)
    if console.wants_json():
        console.document(document.of_inspect(report, changes=[change._asdict() for change in differences]))
    else:
        with console.page() as page:
            facts.write_changes(page, report, differences)
    console.finish(report)


@click.command()
@click.argument("ref", metavar="REPO_OR_FOLDER", type=options.PATH)
@options.runtime(
    "-r",
    "--runtime",
    "runtimes",
    multiple=True,
    help=f"{options.RUNTIME_HELP} May be repeated. "
    "Default: $GGUFCHECK_RUNTIME, what is installed, or latest.",
)
@click.option("--offline", is_flag=True, help="Do not use the network; use the files that were last read.")
# Ignored, so that a script can pass --db to every command.
@click.option("--db", type=options.PATH, hidden=True, expose_value=False)
@options.formats()
@options.verbose
def convertible(ref: str, runtimes: tuple[str, ...], offline: bool) -> None:
    """Tell whether a build will convert a safetensors model.

    It reads config.json and the tokenizer's files, never the weights.

    Exit status: 0 likely, 1 it will not convert or not load, 2 it could not be checked, 3 unknown.

    \b
      ggufcheck convertible hf:OWNER/REPO -r b9894
    """
    from ..publishing import convertible as convertible_api
    from ..report import conversions

    report = convertible_api.convertible(ref, runtimes or None, offline=offline)
    if console.wants_json():
        console.document(conversions.as_json(report))
    else:
        with console.page() as page:
            conversions.write(page, report)
    click.get_current_context().exit(report.exit_code())


@click.command()
@click.argument("plan", type=options.PATH)
@click.option(
    "--run",
    is_flag=True,
    help="Run each cell that does not fail on the plan's programs, and record its speeds.",
)
@click.option("--resume", is_flag=True, help="With --run, keep the cells that the plan's last run finished.")
@click.option(
    "--runnable",
    is_flag=True,
    help="Print the cells that do not fail as JSON Lines, and the report on stderr.",
)
@click.option(
    "--strict", is_flag=True, help="Exit with 1 on warnings too; only cells that are `ok` are runnable."
)
@options.unified
@options.backend
@options.ignore
@options.exact
@options.offline
@options.db
@options.formats(*options.REPORT_FORMATS)
@options.verbose
def sweep(
    plan: str,
    run: bool,
    resume: bool,
    runnable: bool,
    strict: bool,
    unified: str | None,
    backend: str | None,
    ignore: tuple[str, ...],
    exact: bool,
    offline: bool,
    db: str | None,
) -> None:
    """Check every combination of models, runtimes and flags in a plan.

    Each combination is called a cell.

    \b
    PLAN is a TOML file (- for stdin):
      models = ["hf:OWNER/REPO:Q4_K_M", "models/local.gguf"]
      runtimes = ["b8606", "b9894"]   # for --run, folders of programs
      program = "llama-server"        # the default; or llama-bench
      time-limit = 600                # for --run, in seconds for each cell
      [machine]            # optional
      vram = "24GiB"
      backend = "cuda"
      [flags]              # the program's long names; each listed value is tried
      ctx-size = [8192, 32768]

    \b
      ggufcheck sweep plan.toml --run --format html > report.html
    """
    if (resume and not run) or (run and runnable):
        raise click.UsageError("--resume needs --run, and --runnable does not go with it.")
    if run:
        from ..run.sweep import SweepRun
        from . import benchmarks

        with console.progress("Reading headers") as progress:
            checked = SweepRun(
                plan,
                options.sqlite(db),
                resume=resume,
                strict=strict,
                unified=unified,
                backend=backend,
                ignore=ignore,
                offline=offline,
                exact=exact,
                progress=progress,
            )
        benchmarks.run_plan(checked, resume=resume, strict=strict)
    from ..report import verdicts
    from ..sweeps import matrix as sweep_api

    with console.progress("Reading headers") as progress:
        report = sweep_api.sweep(
            plan,
            unified=unified,
            backend=backend,
            ignore=ignore,
            database=options.sqlite(db),
            offline=offline,
            exact=exact,
            keep_going=True,
            progress=progress,
        )
    if runnable:
        _show_runnable(report, strict)
    else:
        console.show(report, verdicts.write_matrix, strict)
    console.finish(report, strict)


def _show_runnable(report: "Report", strict: bool) -> None:
    """Print the cells worth starting on stdout and, if any were left out, the reasons on stderr."""
    from ..report import document, verdicts

    if strict:
        kept = [result for result in report.results if result.verdict == "ok"]
    else:
        kept = [result for result in report.results if result.verdict != "fails"]
    console.document(document.runnable(kept))
    if len(kept) < len(report.results):
        with console.page(err=True) as page:
            verdicts.write_matrix(page, report)


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=options.PATH)
@options.runtime("-r", "--runtime", help="The runtime that wrote the log, if the log does not say.")
@options.ram
@options.vram
@options.backend
@click.option("--record", is_flag=True, help="Store the outcome of each run in the database.")
@options.db
@options.formats(*options.REPORT_FORMATS)
@options.verbose
def diagnose(
    logs: tuple[str, ...],
    runtime: str | None,
    ram: str | None,
    vram: str | None,
    backend: str | None,
    record: bool,
    db: str | None,
) -> None:
    """Find the cause in the log of a failed run (- for stdin).

    Exit status: 0 it loaded, 1 it failed and this is why, 2 the log cannot be read,
    3 the cause was not found.

    \b
      ggufcheck diagnose server.log
      docker compose logs | ggufcheck diagnose -
    """
    from ..diagnosis import diagnose as diagnose_api
    from ..report import verdicts

    database = options.sqlite(db) if record else None
    report = diagnose_api.diagnose_all(logs, runtime, ram=ram, vram=vram, backend=backend, database=database)
    console.show(report, verdicts.write_diagnosis)
    console.finish(report)


def _complete_code(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from ..rules.explanations import EXPLANATIONS

    return [code for code in EXPLANATIONS if code.startswith(start)]


def _unknown_code(name: str, known: Iterable[str]) -> InputError:
    fix = "`ggufcheck explain` lists them."
    suggestion = closest_match(name, known)
    if suggestion:
        fix = f"Did you mean {suggestion}?"
    return InputError("unknown-code", f"No finding has the code {quote(name)}.", fix)


@click.command()
@click.argument("code", type=options.TEXT, required=False, shell_complete=_complete_code)
@options.formats("markdown")
@options.verbose
def explain(code: str | None) -> None:
    """Explain a finding's code; without one, list them all.

    \b
      ggufcheck explain unknown-architecture
    """
    from ..report import document, markdown
    from ..rules.explanations import EXPLANATIONS

    chosen = list(EXPLANATIONS.values())
    if code:
        name = code.lower().replace("_", "-")
        if name not in EXPLANATIONS:
            raise _unknown_code(name, EXPLANATIONS)
        chosen = [EXPLANATIONS[name]]
    if console.wants_json():
        click.echo(document.dumps({"codes": [explanation._asdict() for explanation in chosen]}))
        return
    if console.chosen_format() == "markdown":
        console.document(markdown.of_explanations(chosen))
        return
    with console.page() as page:
        for explanation in chosen:
            page.heading(explanation.code)
            page.line(explanation.what, "  ")
            if code:
                page.line(explanation.why, "  why it matters:  ")
                page.line(explanation.fix, "  what to do:      ")
