import ast
import re
import subprocess
import sys
from pathlib import Path

import jaxbart
from jaxbart import explain, plots

ROOT = Path(__file__).parents[1]
LAYERS = ["limits", "messages", "programs", "hosts", "convergence", "forest", "model", "chains"]
LAYERS += ["adapters", "tables", "files", "runs", "families", "terms", "posterior"]
LAYERS += ["density", "estimators", "explain", "plots"]


def run_python(folder, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def test_the_core_loads_no_scikit_learn_and_changes_no_setting():
    script = (
        "import os, sys, jax; before = dict(os.environ), dict(jax.config.values); "
        "from jaxbart import SplitNet, ForestPrior, init, step, evaluate; "
        "print('sklearn' in sys.modules, before == (dict(os.environ), dict(jax.config.values)))"
    )
    assert run_python(ROOT, "-c", script).split() == ["False", "True"]


def test_imports_run_downward():
    for path in Path(jaxbart.__file__).parent.glob("*/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxbart"):
                layer = [*node.module.split("."), node.names[0].name][1]
                assert LAYERS.index(layer) <= LAYERS.index(path.parent.name)


def test_the_api_page_lists_every_public_name():
    listed = set(re.findall(r"\w+", (ROOT / "docs/api.md").read_text()))
    own = [
        kind
        for name in jaxbart.__all__
        if "BART" in name
        for kind in getattr(jaxbart, name).__mro__
    ]
    members = [name for kind in own if "jaxbart" in kind.__module__ for name in vars(kind)]
    names = {*jaxbart.__all__, *explain.__all__, *plots.__all__, *members}
    settings = {name for kind in own for name in getattr(kind, "__dataclass_fields__", ())}
    assert {
        x for x in names - settings - listed if not re.match("_|set_.*request|score$", x)
    } == set()
