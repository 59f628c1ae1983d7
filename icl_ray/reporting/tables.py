"""The tables of a report."""

from collections import Counter
from collections.abc import Iterator
from statistics import mean

from icl_ray.reporting.formats import Table
from icl_ray.reporting.frame import PROBLEM, Group
from icl_ray.reporting.labels import REPLICATES, mean_and_deviation, short

_SEEDS = "Mean ± sample deviation, with the number of seeds in brackets."
_FINAL = {"class_il": "Class-IL", "task_il": "Task-IL"}
_INCREMENTAL = {
    "class_il/average_incremental_accuracy_by_image": "Avg",
    "class_il/final_accuracy_by_image": "Last",
    "top5/average_incremental_accuracy_by_image": "Top-5 avg",
    "top5/final_accuracy_by_image": "Top-5 last",
    "class_il/forgetting": "Forgetting",
}
_SYSTEM2 = {
    "system1_class_il": "System 1",
    "class_il": "With System 2",
    "system2/ceiling": "Ceiling",
    "system2/escalated": "Escalated %",
    "system2/fixed": "Fixed",
    "system2/broken": "Broken",
    "system2/error_rate": "Error %",
    "system2/no_answer_rate": "No answer %",
    "seconds/system2": "Seconds",
}


def problem_titles(groups: list[Group]) -> dict[str, str]:
    """A name for each problem: dataset, subset and split, and whatever else tells it from another."""
    configs = {group.problem: group.config for group in groups}
    titles = {}
    for problem, config in configs.items():
        subset = "/".join(str(config[f"data.{side}_per_class"] or "all") for side in ("train", "test"))
        parts = [config["data.title"], f"{config['stream.tasks']} tasks", config["protocol"]]
        parts += [config["stream.first_task"] and f"first of {config['stream.first_task']}"]
        parts += [subset != "all/all" and f"{subset} a class", config["eval.split"] == "validation" and "validation"]
        titles[problem] = ", ".join(str(part) for part in parts if part)
    plain = dict(titles)
    for problem, config in configs.items():
        twins = [other for key, other in configs.items() if plain[key] == plain[problem]]
        keys = (key for key in config if key.startswith(PROBLEM) and key not in REPLICATES)
        titles[problem] += "".join(f", {k}={short(config[k])}" for k in keys if any(t[k] != config[k] for t in twins))
    return titles


def cell(group: Group | None, metric: str) -> str:
    if group is None:
        return "–"
    trouble = Counter(entry.status for entry in group.entries if entry.status != "finished")
    if not group.finished:
        return ", ".join(trouble)
    if not (values := group.values(metric)):
        return "–"
    return f"{mean_and_deviation(values)} ({', '.join([str(len(values)), *(f'{n} {s}' for s, n in trouble.items())])})"


def tables(groups: list[Group]) -> Iterator[Table]:
    titles = problem_titles(groups)
    note = f"Final accuracy in percent, averaged over tasks, with System 2 where there is one. {_SEEDS} Best in bold."
    yield _comparison("final", "Final accuracy", note, groups, titles, _FINAL)
    note = f"System 1, in percent. Avg (over all stages) and Last are averaged over images. {_SEEDS}"
    for number, (problem, title) in enumerate(titles.items(), 1):
        some = [group for group in groups if group.problem == problem]
        table = _comparison(
            f"incremental-{number}", f"Incremental accuracy: {title}", note, some, {problem: ""}, _INCREMENTAL
        )
        table.header += ["Parameters (M)", "Carried (MB)"]
        for row, group in zip(table.rows, some, strict=True):
            row += [mean_and_deviation([v / 1e6 for v in group.values(m)[:1]]) for m in ("parameters", "bytes_carried")]
        yield table
    if asked := [group for group in groups if group.config["system2.model"] and group.finished]:
        columns = {metric: name for metric, name in _SYSTEM2.items() if any(group.values(metric) for group in asked)}
        rows = [
            [titles[group.problem], group.label, short(group.config["system2.model"])]
            + [mean_and_deviation(group.values(metric)) for metric in columns]
            for group in asked
        ]
        note = "Final Class-IL. The ceiling is the accuracy if System 2 were always right. Stored answers take no time."
        yield Table("system2", "System 2", note, ["Problem", "Method", "Model", *columns.values()], rows)
    if finished := [group for group in groups if group.finished]:
        yield _hardest_classes(max(finished, key=lambda group: mean(group.values("class_il"))), titles)
    unfinished = [(group, entry) for group in groups for entry in group.entries if entry.status != "finished"]
    if rows := [[titles[g.problem], g.label, str(e.config["seed"]), e.status, e.error] for g, e in unfinished]:
        yield Table("unfinished", "Missing and failed runs", "", ["Problem", "Method", "Seed", "Status", "Cause"], rows)


def _comparison(
    name: str, title: str, note: str, groups: list[Group], problems: dict[str, str], metrics: dict[str, str]
) -> Table:
    rows: dict[tuple[str, ...], dict[str, Group]] = {}
    for group in groups:
        config = group.config
        heading = (short(config["backbone.name"]), str(config.get("method.buffer", 0)), group.label)
        rows.setdefault((*heading, group.key([key for key in config if key.startswith(PROBLEM)])), {})[
            group.problem
        ] = group
    columns = [(problem, metric) for problem in problems for metric in metrics]
    header = ["Backbone", "Buffer", "Method", *(f"{problems[p]}: {metrics[m]}".lstrip(": ") for p, m in columns)]
    cells = [[*key[:3], *(cell(found.get(p), m) for p, m in columns)] for key, found in rows.items()]
    table = Table(name, title, note, header, cells)
    for column, (problem, metric) in enumerate(columns, 3):
        values = {row: found[problem].values(metric) for row, found in enumerate(rows.values()) if problem in found}
        if len(means := {row: round(mean(some), 2) for row, some in values.items() if some}) > 1:
            best = (min if metric.endswith("forgetting") else max)(means.values())
            table.bold |= {(row, column) for row, value in means.items() if value == best}
    return table


def _hardest_classes(group: Group, titles: dict[str, str]) -> Table:
    frame = group.artifacts.predictions()
    wrong = frame[frame["label"] != frame["system1"]]
    rows = [
        [str(name), f"{100 * share:.2f}", str(next(iter(wrong["system1"][wrong["label"] == name].mode()), "–"))]
        for name, share in (frame["label"] == frame["system1"]).groupby(frame["label"]).mean().nsmallest(10).items()
    ]
    note = f"System 1 of {group.label} on {titles[group.problem]}, seed {group.finished[0].config['seed']}."
    return Table("classes", "The hardest classes", note, ["Class", "Accuracy", "Most often taken for"], rows)
