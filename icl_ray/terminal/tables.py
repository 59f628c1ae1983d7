"""Results as tables on standard output."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from icl_ray.layout import Result
from icl_ray.reporting.labels import REPLICATES, comparable, distinguish, mean_and_deviation

_METRICS = {
    "final_accuracy": "Final accuracy",
    "final_accuracy_by_image": "  over images",
    "average_incremental_accuracy": "Average incremental accuracy",
    "average_incremental_accuracy_by_image": "  over images",
    "forgetting": "Forgetting",
    "backward_transfer": "Backward transfer",
}
_MATRICES = {
    "class_il": "Class-IL",
    "task_il": "Task-IL",
    "top5": "Top-5",
    "system2_class_il": "Class-IL with System 2",
    "system2_task_il": "Task-IL with System 2",
}


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    return console if console.is_terminal else Console(markup=False, highlight=False, emoji=False, width=400)


def say(text: str) -> None:
    _console().print(text, soft_wrap=True)


def show_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*("–" if cell is None else f"{cell:.2f}" if type(cell) is float else str(cell) for cell in row))
    _console().print(table)


def show_result(result: Result) -> None:
    record, metrics, system2 = result["record"], result["metrics"], result["system2"]
    preset = f" ({result['preset']} preset)" if result["preset"] else ""
    scored = f"{sum(record['test_images']):,} {result['config']['eval.split']} images"
    say(f"{result['method']}{preset} on {record['dataset']}: {len(record['task_sizes'])} tasks")
    say(f"{record['train_images']:,} training and {scored}")
    say(f"{record['backbone']['name']}, {record['device']}, {record['precision']}")
    unequal = len(set(record["test_images"])) > 1
    show_table(
        ["%", *(_MATRICES[name] for name in metrics)],
        (
            [label, *(values[key] for values in metrics.values())]
            for key, label in _METRICS.items()
            if unequal or not key.endswith("by_image")
        ),
    )
    if system2 and not result["error"]:
        say(
            f"System 2 ({system2['model']['model']}, rule {system2['rule']}): {system2['escalated']:.1f}% escalated, "
            f"{system2['fixed']} fixed, {system2['broken']} broken, ceiling {system2['ceiling']:.2f}; "
            f"{system2['store_hits']:,} of {system2['questions']:,} answers were stored"
        )
        if system2["fusion"] and not system2["fusion"]["weight"]:
            say("It did not clearly help on the calibration images, so its answers were given no weight.")
        if "no_answer_rate" in system2:
            say(
                ", ".join(f"{k} {system2[f'{k}_rate']:.2f}%" for k in ("accuracy", "error", "no_answer")).replace(
                    "_", " "
                )
            )
    times = ", ".join(f"{stage} {seconds:.1f} s" for stage, seconds in result["seconds"].items())
    say(f"{result['parameters'] / 1e6:.2f} M parameters, {decimal(result['bytes_carried'])} carried; {times}")
    say(f"MLflow run {result['run_id']} in experiment {result['config']['experiment']}")


def show_results(results: list[Result]) -> None:
    """Mean ± deviation over seeds, for each setting that was run, and then what went wrong."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        settings = {key: value for key, value in comparable(result["config"]).items() if key not in REPLICATES}
        groups.setdefault(repr(settings), []).append(result)
    labels = distinguish([comparable(group[0]["config"]) for group in groups.values()])
    rows = []
    for label, group in zip(labels, groups.values(), strict=True):
        done = [result for result in group if result["status"] == "finished"]
        figures = (mean_and_deviation([result[name] for result in done]) for name in ("class_il", "task_il"))
        rows.append([label, *figures, ", ".join(f"{n} {s}" for s, n in Counter(r["status"] for r in group).items())])
    show_table(["Settings", "Class-IL", "Task-IL", "Runs"], rows)
    for result, label in zip(results, distinguish([comparable(result["config"]) for result in results]), strict=True):
        if result["error"]:
            say(f"{result['status']}: {label}, seed {result['config']['seed']}: {result['error']}")


def show_records(if_none: str, records: list[dict[str, Any]]) -> None:
    if records:
        show_table([key.capitalize() for key in records[0]], (list(record.values()) for record in records))
    else:
        say(if_none)
