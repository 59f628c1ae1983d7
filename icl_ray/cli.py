"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import icl_ray
from icl_ray.errors import IncompleteRun, RunFailed, UserError, cause, nearest
from icl_ray.terminal import tables

app = typer.Typer(
    help="Continual-learning experiments on Ray.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Words = Annotated[
    list[str] | None,
    typer.Argument(metavar="[CONFIG.yaml] [key=value]...", help="Settings; later ones win.", show_default=False),
]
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
    sys.path.append(str(Path.cwd()))  # for `method.name=my_module:MyMethod`
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (UserError, RunFailed, IncompleteRun, FloatingPointError, OSError) as error:
        print(f"error: {cause(error) if isinstance(error, OSError) else error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 3 if isinstance(error, IncompleteRun) else 1)
