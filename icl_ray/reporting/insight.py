"""Figures from inside runs: representations, their spectrum, and what System 2 buys."""

from collections.abc import Iterator
from textwrap import fill

import numpy as np
from matplotlib.figure import Figure

from icl_ray.reporting.figures import MOST_LINES, MOST_OF_A_KIND, Plot, best_first, canvas, finish
from icl_ray.reporting.frame import Group
from icl_ray.reporting.labels import short

TSNE_CLASSES, TSNE_POINTS = 10, 500


def spectrum(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """CwD's α_k: the share of a class's variance in its first k directions, averaged over classes."""
    features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    curves = []
    for label in np.unique(labels):
        members = features[labels == label]
        variances = np.zeros(features.shape[1])
        singular = np.linalg.svd(members - members.mean(0), compute_uv=False)
        variances[: len(singular)] = singular**2
        curves.append(variances.cumsum() / variances.sum() if variances.any() else np.ones_like(variances))
    return np.mean(curves, 0)


def spectra(groups: list[Group], titles: dict[str, str]) -> Iterator[Plot]:
    """For runs with CwD, beside the same runs without."""
    with_cwd = {group.key(["method.cwd"]) for group in groups if group.config.get("method.cwd")}
    shown = sorted((g for g in groups if g.finished and g.key(["method.cwd"]) in with_cwd), key=lambda g: g.problem)
    if shown := [group for group in shown if group.problem == shown[0].problem][:MOST_LINES]:
        axes = canvas("k", "α_k")
        for group in shown:
            arrays = group.artifacts.embeddings()
            curve = spectrum(arrays["first_embeddings"].astype(float), arrays["first_embedding_labels"])
            curve = curve[: np.searchsorted(curve, 0.999) + 1]
            axes.plot(np.arange(len(curve)) + 1, curve, "-" if group.config["method.cwd"] else "--", label=group.label)
        caption = f"Share of a class's variance in k directions, after the first task of {titles[shown[0].problem]}."
        yield Plot("spectrum", caption, finish(axes))


def embeddings(groups: list[Group], titles: dict[str, str]) -> Iterator[Plot]:
    """t-SNE of the best ICL runs with and without EM."""
    chosen = {group.config["method.em"]: group for group in reversed(best_first(groups)) if "method.em" in group.config}
    for em, group in chosen.items():
        from sklearn.manifold import TSNE

        arrays, names = group.artifacts.embeddings(), group.results[0]["record"]["classes"][:TSNE_CLASSES]
        keep = np.flatnonzero(arrays["last_embedding_labels"] < len(names))[:TSNE_POINTS]
        labels, memory = arrays["last_embedding_labels"][keep], arrays["last_class_vectors"][: len(names)]
        points = np.concatenate([arrays["last_embeddings"][keep], memory]).astype(np.float32)
        places = TSNE(perplexity=min(30, len(points) / 4), metric="cosine", max_iter=500, random_state=0).fit_transform(
            points
        )
        axes = Figure(figsize=(5.6, 4.6), layout="constrained").subplots()
        for label, name in enumerate(names):
            x, y = places[: len(labels)][labels == label].T
            axes.scatter(x, y, s=9, color=f"C{label}", label=f" {name}")
            x, y = places[len(labels) + label]
            axes.scatter(x, y, s=170, color=f"C{label}", marker="*", edgecolors="black", zorder=3)
        axes.set(xticks=[], yticks=[])
        axes.set_title(fill(group.label, 64), fontsize=10)
        caption = f"t-SNE of queries and values (stars) {'with' if em else 'without'} EM: {titles[group.problem]}."
        yield Plot("tsne-em" if em else "tsne-no-em", caption, finish(axes))


def escalation(groups: list[Group], titles: dict[str, str]) -> Iterator[Plot]:
    """Accuracy as more of the escalated images, hardest first, take System 2's decision."""
    asked = best_first(group for group in groups if group.config["system2.model"])
    if shown := [group for group in asked if group.problem == asked[0].problem][:MOST_OF_A_KIND]:
        axes = canvas("Images escalated (%)", "Final Class-IL (%)")
        for group in shown:
            frame = group.artifacts.predictions().sort_values("margin")
            before, after = ((frame[side] == frame["label"]).astype(int) for side in ("system1", "system2"))
            right = before.sum() + np.r_[0, (after - before)[frame["escalated"]].cumsum()]
            model = f" + {short(group.config['system2.model'])}"
            label = group.label if model in group.label else group.label + model
            axes.plot(100 * np.arange(len(right)) / len(frame), 100 * right / len(frame), label=label)
        images = len(frame) / 100
        top = axes.secondary_xaxis("top", (lambda share: share * images, lambda count: count / images))  # type: ignore[operator]
        top.set_xlabel("Cost: images shown to System 2")
        yield Plot("escalation", f"What System 2 buys on {titles[shown[0].problem]}; the first seed.", finish(axes))
