import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import jaxbart
from jaxbart import explain, plots
from jaxbart.chains.driver import Schedule

ROOT = Path(__file__).parents[1]
LAYERS = ["limits", "messages", "programs", "hosts", "convergence", "forest", "models", "chains"]
LAYERS += ["adapters", "tables", "estimators", "explain", "plots"]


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


def test_the_demo_beats_the_mean_and_covers():
    output = run_python(ROOT, "-m", "jaxbart")

    def figure(label):
        return float(re.search(label + r" +([\d.]+)", output)[1])

    assert figure("jaxbart") < figure("gradient boosting") < figure("the mean of y")
    assert 80 <= figure("cover") <= 98
    assert figure(r"f, median of \d+") < 1.1


@pytest.fixture
def _short_warmup(monkeypatch):
    """Examples are run for their calls; other tests judge the draws."""
    create = Schedule.create
    monkeypatch.setattr(Schedule, "create", lambda a, warmup, *b: create(a, min(warmup, 50), *b))


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    list(filter(examples, [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])),
    ids=lambda p: p.name,
)
@pytest.mark.usefixtures("_short_warmup")
def test_the_examples_in_the_docs_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec("".join(examples(page)), {})
    output = capsys.readouterr().out
    assert output
    assert "nan" not in output


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
@pytest.mark.usefixtures("_short_warmup")
def test_the_notebooks_hold_their_pictures_and_run_at_a_small_size(path, monkeypatch):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    pictures = [o for cell in cells for o in cell["outputs"] if "image/png" in o.get("data", {})]
    monkeypatch.setenv("JAXBART_SMALL", "1")
    plt.switch_backend("agg")
    plt.close("all")

    exec("\n".join("".join(cell["source"]) for cell in cells), {})

    assert len(plt.get_fignums()) == len(pictures) > 0
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()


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
