"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

import icl_ray
from icl_ray.errors import IncompleteRun, RunFailed, UserError, cause, nearest
from icl_ray.terminal import tables

app = typer.Typer(
    help="Continual-learning experiments on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

serve = typer.Typer(help="Start, list or stop the System 2 pool that runs share.", no_args_is_help=True)
caches = typer.Typer()
app.add_typer(serve, name="serve")
app.add_typer(caches, name="cache")

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG.yaml] [key=value]...", help="Settings; later ones win.", show_default=False),
]
Study = Annotated[list[str], typer.Argument(metavar="CONFIG.yaml [key=value]...", help="Settings; later ones win.")]
JobName = Annotated[str | None, typer.Argument(help="A job's name. By default the newest.")]
Detach = Annotated[bool, typer.Option("--detach", help="Submit it as a Ray job, which outlives this terminal.")]
Laptop = Annotated[bool, typer.Option("--laptop", help="Scale down: small subsets and networks, 2 epochs, one seed.")]
Parallel = Annotated[int | None, typer.Option(min=1, help="Runs at once. By default as many as fit.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Local = Annotated[bool, typer.Option("--local", help="Run in this process, without Ray.")]
Force = Annotated[bool, typer.Option("--force", help="Train again even if finished. The stores are kept.")]


def _emit(compute: Callable[[], Any], as_json: bool, show: Callable[[Any], None]) -> Any:
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        try:
            value, incomplete = compute(), None
        except IncompleteRun as error:
            value, incomplete = error.result, error
    print(json.dumps(value)) if as_json else show(value)
    if incomplete:
        raise incomplete
    return value


@app.command()
def run(words: Words = None, as_json: AsJson = False, local: Local = False, force: Force = False) -> None:
    """Take one method through one task stream. With no arguments, ICL learns an embedded dataset."""
    _emit(lambda: icl_ray.run(*words or [], local=local, force=force), as_json, tables.show_result)


def _many(compute: Callable[[], Any], as_json: bool) -> None:
    if any(result["error"] for result in _emit(compute, as_json, tables.show_results)):
        raise typer.Exit(1)


def _detach(as_json: bool) -> None:
    from icl_ray.cluster.detached import submit

    arguments = [word for word in sys.argv[1:] if word != "--detach"]
    follow = "Submitted {name}. Follow it with `icl-ray status` and `icl-ray logs --follow`."
    _emit(lambda: {"name": submit(arguments)}, as_json, lambda job: tables.say(follow.format(**job)))


@app.command()
def grid(
    words: Study,
    as_json: AsJson = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the runs and what is done; start nothing.")] = False,
    detach: Detach = False,
    laptop: Laptop = False,
    parallel: Parallel = None,
    local: Local = False,
    force: Force = False,
) -> None:
    """Run every combination of a file's axes. Running it again skips what is finished and resumes the rest."""
    start = partial(icl_ray.grid, *words, local=local, force=force, laptop=laptop, parallel=parallel)
    if detach and not dry_run:
        start(dry_run=True)
        _detach(as_json)
    else:
        _many(partial(start, dry_run=dry_run), as_json)


@app.command()
def sweep(
    words: Study, as_json: AsJson = False, detach: Detach = False, laptop: Laptop = False, parallel: Parallel = None
) -> None:
    """Choose settings on validation data with Ray Tune, then score the chosen ones on test."""
    start = partial(icl_ray.sweep, *words, laptop=laptop, parallel=parallel)
    if detach:
        start(dry_run=True)
        _detach(as_json)
    else:
        _many(start, as_json)


@app.command()
def prepare(
    words: Words = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only estimate the disk that the features need.")] = False,
    features: Annotated[bool, typer.Option(help="Extract the features here as well.")] = True,
) -> None:
    """Fetch data and weights, and fill the feature store, for nodes that are offline."""
    needed = icl_ray.prepare(*words or [], dry_run=dry_run, features=features)
    tables.say(f"{decimal(needed)} of features {'extracted' if features and not dry_run else 'to extract'}")


@serve.command()
def up(words: Words = None, as_json: AsJson = False) -> None:
    """Start a pool. The file may be a preset: cpu, gpu or multi-gpu."""
    _emit(lambda: icl_ray.serve_up(*words or []), as_json, partial(tables.show_records, "No pool is running."))


@serve.command("status")
def serve_status(as_json: AsJson = False) -> None:
    """List the running pools."""
    _emit(icl_ray.serve_status, as_json, partial(tables.show_records, "No pool is running."))


@serve.command()
def down() -> None:
    """Stop every pool."""
    tables.say("\n".join(f"Stopped {name}" for name in icl_ray.serve_down()) or "No pool is running.")


@app.command()
def report(experiment: str, out: Annotated[Path, typer.Option(help="The folder to write.")] = Path("report")) -> None:
    """Write an experiment's tables and figures, and one HTML page that holds them all."""
    tables.say(str(icl_ray.report(experiment, out)))


@app.command()
def predict(
    run_id: str,
    images: list[Path],
    system2: Annotated[bool, typer.Option("--system2", help="Ask the run's System 2 about hard images.")] = False,
    as_json: AsJson = False,
) -> None:
    """Classify images with a finished run."""

    def show(rows: list[dict[str, Any]]) -> None:
        tables.show_records("", [row | {"top": ", ".join(row["top"])} for row in rows])

    _emit(lambda: icl_ray.load(run_id).predict(images, system2), as_json, show)


@app.command()
def status(job: JobName = None, as_json: AsJson = False) -> None:
    """List the detached jobs."""
    from icl_ray.cluster import detached

    jobs = (lambda: [detached.status(job)]) if job else detached.statuses
    _emit(jobs, as_json, partial(tables.show_records, "There is no detached job."))


@app.command()
def logs(
    job: JobName = None, follow: Annotated[bool, typer.Option("--follow", "-f", help="Until it ends.")] = False
) -> None:
    """Print a detached job's output."""
    from icl_ray.cluster import detached

    (path := detached.log_path(job)).touch()
    with path.open(errors="replace") as log:
        while follow and detached.is_running(path.parent.name):
            print(log.read(), end="", flush=True)
            time.sleep(2)
        print(log.read(), end="")


@app.command()
def cancel(job: JobName = None) -> None:
    """Stop a detached job. The same command resumes it."""
    from icl_ray.cluster import detached

    tables.show_records("", [detached.cancel(job)])


@caches.callback(invoke_without_command=True)
def cache(context: typer.Context, as_json: AsJson = False) -> None:
    """Show the sizes of the stores, or prune them."""
    from icl_ray.caches import cache_entries

    def show(entries: list[dict[str, Any]]) -> None:
        tables.show_records("The stores are empty.", [entry | {"bytes": decimal(entry["bytes"])} for entry in entries])

    if not context.invoked_subcommand:
        _emit(cache_entries, as_json, show)


@caches.command()
def prune(
    names: Annotated[list[str] | None, typer.Argument(help="Ids, kinds, or `all`.")] = None,
    older_than: Annotated[float, typer.Option(min=0, help="Only those last written so many days ago.")] = 0,
) -> None:
    """Remove stores, which are rebuilt when needed, and what killed writers left. Runs are never removed."""
    from icl_ray.caches import prune

    tables.say(f"Freed {decimal(prune(names or [], older_than))}")


@app.command()
def ui(port: int = 5000) -> None:
    """Open MLflow's pages on the store that runs are logged to."""
    from icl_ray.reporting.client import serve_pages

    serve_pages(port)


@app.command()
def methods(
    name: Annotated[str | None, typer.Argument(help="Show its settings.")] = None, as_json: AsJson = False
) -> None:
    """List the methods, or the settings of one."""

    def chosen() -> list[dict[str, Any]]:
        found = {method["name"]: method for method in icl_ray.list_methods()}
        if name and name.lower() not in found:
            raise UserError(f"unknown method {name!r}; {nearest(name.lower(), found)}")
        return [found[name.lower()]] if name else list(found.values())

    def show(found: list[dict[str, Any]]) -> None:
        tables.show_table(["Method", "Backbone", ""], ([m["name"], m["backbone"], m["summary"]] for m in found))
        if name:
            rows = ([f"method.{key}", json.dumps(s["default"]), s["help"]] for key, s in found[0]["settings"].items())
            tables.show_table(["Setting", "Default", ""], rows)

    _emit(chosen, as_json, show)


def main() -> None:
    gc.set_threshold(50_000)  # the libraries make a million objects as they load, and none is garbage
    atexit.register(gc.freeze)
    sys.path.append(str(Path.cwd()))  # for `method.name=my_module:MyMethod`
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (UserError, RunFailed, IncompleteRun, FloatingPointError, OSError) as error:
        print(f"error: {cause(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 3 if isinstance(error, IncompleteRun) else 1)
