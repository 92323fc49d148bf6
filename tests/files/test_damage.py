"""A damaged file is refused, whether the damage is in its bytes or between its parts."""

import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest

from jaxbart import BARTHeteroscedastic, BARTRegressor, load
from jaxbart.files.archives import read_archive, write_archive
from tests.estimators.test_scikit_learn import SMALL
from tests.files.saved import studies
from tests.files.test_files import SAVED


def parts_of(path):
    with open(path, "rb") as file:
        return read_archive(file)


@pytest.mark.parametrize("name", ["1", "1-chains", "1-causal", "1-density"])
def test_a_flipped_bit_or_a_cut_is_refused_unless_it_changes_nothing(name, tmp_path):
    source, path, rng = SAVED / f"version-{name}.jaxbart", tmp_path / "x", np.random.default_rng(0)
    whole, expected, num_refused = source.read_bytes(), pickle.dumps(load(source)), 0
    with zipfile.ZipFile(source) as archive:
        headers = [whole.index(b"\x93NUMPY", x.header_offset) for x in archive.infolist()]
    in_headers = np.add.outer(headers, [8, 20, 62]).ravel()
    in_directory = len(whole) - rng.integers(1, 600, size=60)

    for place in *rng.integers(len(whole), size=100), *in_headers, *in_directory:
        path.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="truncated"):
            load(path)
        flipped = whole[place] ^ 1 << int(rng.integers(8))
        path.write_bytes(whole[:place] + bytes([flipped]) + whole[place + 1 :])
        try:
            opened = load(path)
        except ValueError as error:
            num_refused += "damaged" in str(error)
        else:
            assert place not in in_headers
            assert pickle.dumps(opened) == expected
    assert num_refused > len(in_headers) + 60


def first_set_to(value):
    return lambda array: np.append(np.asarray(value, array.dtype), array[1:])


@pytest.mark.parametrize(
    ("name", "part", "change"),
    [
        ("1", "forests/cut", first_set_to(0)),
        ("1", "forests/cut", first_set_to(255)),
        ("1", "forests/column", first_set_to(200)),
        ("1", "forests/value", first_set_to(np.nan)),
        ("1", "forests/value", lambda x: x[1:]),
        ("1", "forests/is_split", np.sort),
        ("1", "forests/num_splits", lambda x: x + np.eye(len(x), dtype=int)[:2].T @ [1, -1]),
        ("1", "net/cutpoints", lambda x: x[::-1]),
        ("1", "net/cutpoints", lambda x: x[:-1]),
        ("1", "net/codes", first_set_to(0)),
        ("1", "sigma", lambda x: x[:, 1:]),
        ("1", "sigma", np.negative),
        ("1", "spread", lambda x: float("nan")),
        ("1", "schema", lambda x: json.loads(json.dumps(x).replace('"Oslo"', '"Oslo", "Rome"'))),
        ("1-chains", "state/traces/1", lambda x: x[:, 1:]),
        ("1-chains", "state/snapshot/num_chains", lambda x: x + 1),
        ("1-chains", "sigma", np.transpose),
        ("1-mixed", "effects", lambda x: x[..., 1:]),
        ("1-mixed", "terms/units", lambda x: np.append(x, 1)),
        ("1-logit", "classes", lambda x: x[1:]),
        ("1-density", "domain/missing", lambda x: x[1:]),
        ("1-noisy", "others/0/cut", first_set_to(0)),
    ],
)
def test_parts_that_disagree_are_refused(name, part, change, tmp_path):
    header, arrays = parts_of(SAVED / f"version-{name}.jaxbart")
    holder = header if part in header else arrays
    holder[part] = change(holder[part])
    write_archive(tmp_path / "model", header, arrays)

    with pytest.raises(ValueError, match="damaged"):
        load(tmp_path / "model")


def test_a_checkpoint_serves_only_its_own_model(tmp_path):
    X, path = np.random.default_rng(0).random((60, 2)), tmp_path / "run"
    first = BARTRegressor(**SMALL, checkpoint=path).fit(X, X[:, 0])

    with pytest.raises(ValueError, match="made by BARTRegressor, and this is BARTHetero"):
        BARTHeteroscedastic(**SMALL, checkpoint=path).fit(X, X[:, 0])
    again = BARTRegressor(**SMALL, checkpoint=path).fit(X, X[:, 0])
    np.testing.assert_array_equal(again.sigma_, first.sigma_)


def test_a_checkpoint_of_format_1_goes_on_unless_it_lacks_the_order_of_a_category(tmp_path):
    def resume(kind, name, table):
        shutil.copy(SAVED / f"checkpoint-1-{name}.jaxbart", path := tmp_path / name)
        return kind(**studies.SETTINGS | {"num_draws": 9}, checkpoint=path).fit(table, studies.Y)

    numbers = studies.X[["size", "dose"]]
    with pytest.raises(ValueError, match="made by BARTRegressor, and this is BARTHetero"):
        resume(BARTHeteroscedastic, "numbers", numbers)
    with pytest.raises(ValueError, match="cut a category in an order"):
        resume(BARTRegressor, "category", studies.X)
    model = resume(BARTRegressor, "numbers", numbers)
    watched = numbers.iloc[(2 * np.arange(32) + 1) * 180 // 64]
    np.testing.assert_allclose(model.predict_draws(watched), model.traces_["f"], rtol=1e-5)


def test_a_missing_folder_is_named_before_any_work(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent\."):
        load(SAVED / "version-1.jaxbart").save(tmp_path / "absent" / "model")
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent\."):
        BARTRegressor(checkpoint=tmp_path / "absent" / "run").fit([[0], [1]], [0, 1])
