"""The demo, the manual and the notebooks run as they are written. `make examples` runs these."""

import json
import re

import matplotlib.pyplot as plt
import pytest

from jaxbart.chains.driver import Schedule
from tests.test_package import ROOT, run_python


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
