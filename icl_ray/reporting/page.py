"""`icl-ray report`: an experiment's tables and figures as files, and as one page."""

import base64
from collections import Counter
from pathlib import Path

import matplotlib
from jinja2 import Environment, PackageLoader

from icl_ray.errors import UserError
from icl_ray.reporting import figures, insight
from icl_ray.reporting.frame import read_groups
from icl_ray.reporting.published import beside_published
from icl_ray.reporting.tables import problem_titles, tables

_PLOTTERS = (
    figures.forgetting_curves,
    figures.matrices,
    figures.swept,
    insight.escalation,
    insight.embeddings,
    insight.spectra,
)


def report(experiment: str, out: str | Path = "report") -> Path:
    """Write `index.html`, `tables/` and `figures/` under `out`, and return the page's path."""
    groups, out = read_groups(experiment), Path(out).expanduser()
    if not groups:
        raise UserError(f"the experiment {experiment!r} has no runs")
    for folder in ("tables", "figures"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    written = list(tables(groups))
    if published := beside_published(groups):
        written.insert(1, published)
    for table in written:
        (out / "tables" / f"{table.name}.csv").write_text(table.csv(), "utf-8-sig", newline="")  # so Excel reads ±
        (out / "tables" / f"{table.name}.md").write_text(table.markdown(), "utf-8")
        (out / "tables" / f"{table.name}.tex").write_text(table.latex(), "utf-8")
    titles, numbers, pictures = problem_titles(groups), Counter[str](), []
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42}):
        for plot in (plot for plotter in _PLOTTERS for plot in plotter(groups, titles)):
            numbers[plot.name] += 1
            path = out / "figures" / f"{plot.name}-{numbers[plot.name]}.png"
            plot.figure.savefig(path, dpi=200)
            plot.figure.set_layout_engine("none")
            plot.figure.savefig(path.with_suffix(".pdf"))
            pictures.append(
                {"name": path.stem, "caption": plot.caption, "png": base64.b64encode(path.read_bytes()).decode()}
            )
    asked = figures.best_first(group for group in groups if group.config["system2.model"])
    galleries = [(f"{group.label} on {titles[group.problem]}", group.artifacts.gallery()) for group in asked[:3]]
    template = Environment(loader=PackageLoader("icl_ray.reporting", ""), autoescape=True).get_template("page.html")
    page = template.render(
        experiment=experiment,
        statuses=Counter(entry.status for group in groups for entry in group.entries),
        tables=written,
        pictures=pictures,
        galleries=[(title, items) for title, items in galleries if items],
        most=figures.MOST_OF_A_KIND,
        lines=figures.MOST_LINES,
    )
    (out / "index.html").write_text(page, "utf-8")
    return out / "index.html"
