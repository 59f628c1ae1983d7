"""Hashing the source code that a result depends on."""

import ast
import importlib.util
from functools import cache
from pathlib import Path

from icl_ray.files import content_hash, fingerprint


def source_hash(*modules: str, follow_ours: bool = True) -> str:
    """Of those modules and all that they import from their own packages. Comments and layout do not count."""
    packages = {name.partition(".")[0] for name in modules} - (set() if follow_ours else {"icl_ray"})
    hashes: dict[str, str] = {}
    todo = list(modules)
    while todo:
        name = todo.pop()
        if name not in hashes and (name in modules or name.partition(".")[0] in packages):
            hashes[name], imported = _read(name)
            todo += imported
    return fingerprint(hashes)


@cache  # a process keeps running the code that it first imported
def _read(module: str) -> tuple[str, list[str]]:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):  # a name imported from a module, not a module
        return "", []
    if not (spec and spec.origin and spec.origin.endswith(".py")):
        return "", []
    tree = ast.parse(Path(spec.origin).read_bytes())
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), spec.parent)
            imported += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return content_hash(ast.unparse(tree).encode()), imported
