import io
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

import unskew
import unskew.cli.commands.predict
from tests.tables import patients
from unskew import InputError
from unskew.cli.app import app
from unskew.runs.files.predictions import read_predictions

NEW = patients(12, seed=9)
MODEL = """
from torch import nn

def net(input_shape, num_classes):
    return nn.Sequential(nn.Embedding(10, 4), nn.Flatten(), nn.Dropout(), nn.Linear(12, num_classes))
"""


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each site's own model and a global one, tested on `NEW` at site a."""
    frame = patients(120).assign(ward=["a", "b"] * 60)
    out = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unskew.report.pages._sections", lambda *_: [])
        options = {"label": "disease", "site": "ward", "test": NEW.assign(ward="a"), "rounds": 2}
        unskew.run(data=frame, **options, method="finetune", out=out, quiet=True, workers=1)
    return out


def scored(folder):
    """The probabilities with which the run itself was scored."""
    return torch.tensor(read_predictions(folder).logits).softmax(1).numpy()


def command(*words):
    return CliRunner().invoke(app, ["predict", *map(str, words)])


def test_raw_rows_give_what_the_run_was_scored_on(trained):
    model = unskew.load(trained, site="A")
    np.testing.assert_allclose(model.predict_proba(NEW), scored(trained), atol=1e-6)
    assert model.predict(NEW).tolist() == [
        ["healthy", "sick"][i] for i in scored(trained).argmax(1)
    ]
    assert not np.allclose(unskew.load(trained, site="b").predict_proba(NEW), scored(trained))
    assert model.predict_frame(NEW[5:]).index.tolist() == list(range(5, 12))
    lone_file = unskew.load(trained / "sites" / "a.safetensors")
    np.testing.assert_array_equal(lone_file.predict_proba(NEW), model.predict_proba(NEW))
    alone = model.predict_proba(NEW.iloc[3].to_dict())
    np.testing.assert_allclose(alone, scored(trained)[3:4], atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        NEW.to_csv(index=False),
        NEW[NEW.columns[-2::-1]].assign(extra="1/2/2020").to_csv(index=False, sep=";", decimal=","),
        NEW.drop(columns="disease").to_csv(index=False, header=False, na_rep="?"),
        NEW[:1].rename(columns=str.upper).to_csv(index=False),
    ],
    ids=["as trained", "other habits", "no header", "one row"],
)
def test_the_command_writes_labels_and_probabilities(trained, tmp_path, text):
    (tmp_path / "new.csv").write_text(text)
    out = tmp_path / "out" / "p.csv"
    assert command(trained, tmp_path / "new.csv", "--for-site", "a", "--out", out).exit_code == 0
    found = pd.read_csv(out)
    assert list(found) == ["prediction", "probability_healthy", "probability_sick"]
    rows = 1 if "AGE" in text else 12
    np.testing.assert_allclose(found.iloc[:, 1:], scored(trained)[:rows], atol=1e-6)


def test_what_the_model_cannot_use_is_told(trained, tmp_path):
    model = unskew.load(trained, site="a")
    with pytest.warns(UserWarning, match="'city', 12 of 12 rows.*Atlantis"):
        assert len(model.predict(NEW.assign(city="Atlantis", chol=None))) == 12
    with pytest.raises(InputError, match="no column 'age'. The nearest is 'ages'"):
        model.predict(NEW.rename(columns={"age": "ages"}))
    with pytest.raises(InputError, match="'age' holds numbers, but row 1 of the data has 'old'"):
        model.predict(NEW.assign(age="old"))
    with pytest.raises(InputError, match="Unknown site 'c'"):
        unskew.load(trained, site="c")
    with pytest.raises(InputError, match="holds no run"):
        unskew.load(tmp_path)


def test_other_files_are_not_overwritten(trained, tmp_path):
    NEW.to_csv(tmp_path / "new.csv", index=False)
    words = trained, tmp_path / "new.csv", "--for-site", "a", "--out"
    assert command(*words, tmp_path / "new.csv").exit_code == 2
    assert (tmp_path / "new.csv").read_text() == NEW.to_csv(index=False)
    assert [command(*words, tmp_path / "p.csv").exit_code for _ in range(2)] == [0, 0]


def test_labels_stay_text_in_a_spreadsheet(run, tmp_path):
    frame = pd.DataFrame({"x": [0, 1] * 20, "y": ["=1+1", "-1"] * 20})
    frame.to_csv(tmp_path / "a.csv", index=False)
    result = run(data=frame, label="y", method="local", clients=1, rounds=9, lr=0.1)
    found = pd.read_csv(
        io.StringIO(command(result.folder, tmp_path / "a.csv", "--for-site", "0").stdout)
    )
    assert found.prediction[:2].tolist() == ["'=1+1", "-1"]
    with pytest.raises(InputError, match="--for-site"):
        unskew.load(result.folder)


def test_images_of_any_size_and_mode(run, tmp_path):
    rng = np.random.default_rng(0)
    for part, label, number in np.ndindex(2, 2, 4):
        path = (
            tmp_path / "images" / ("train", "test")[part] / ("cat", "dog")[label] / f"{number}.png"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(rng.integers(256, size=(8 + number, 9, 3), dtype=np.uint8))
        image.convert("L" if number == 1 else "RGB").save(path)
    result = run(data=tmp_path / "images", clients=1, rounds=1, normalize=True)
    found = unskew.load(result.folder).predict_frame(tmp_path / "images" / "test")
    assert found.file[4] == "dog/0.png" and set(found.prediction) <= {"cat", "dog"}
    np.testing.assert_allclose(found.iloc[:, 2:], scored(result.folder), atol=1e-6)


def test_a_users_own_model(run, tmp_path):
    x = np.random.default_rng(0).integers(10, size=(40, 3))
    arrays = {"x": x, "y": x[:, 0] % 2 * 7 + 3, "x_test": x[:6], "y_test": x[:6, 0] % 2 * 7 + 3}
    (tmp_path / "own.py").write_text(MODEL)
    folder = run(data=arrays, model=f"{tmp_path}/own.py:net", clients=1, rounds=1).folder
    model = unskew.load(folder)
    assert model.classes == [3, 10]
    np.testing.assert_allclose(model.predict_proba(x[:6]), scored(folder), atol=1e-6)
    with pytest.raises(InputError, match=r"shape \(2,\), and the model takes \(3,\)"):
        model.predict(x[:, :2])
    shutil.move(tmp_path / "own.py", tmp_path / "moved.py")
    with pytest.raises(InputError, match="is gone.*--model"):
        unskew.load(folder)
    moved = unskew.load(folder, model=f"{tmp_path}/moved.py:net")
    assert moved.predict(x).tolist() == model.predict(x).tolist()
    with pytest.raises(InputError, match="not its code"):
        unskew.load(folder / "model.safetensors")
    with pytest.raises(InputError, match="do not fit"):
        unskew.load(folder, model="logreg")


def test_a_comparison_gives_its_recommended_run(tmp_path):
    sites = {"a": patients(40), "b": patients(40, 1)}
    options = {"label": "disease", "methods": ["local", "fedavg"], "rounds": 1, "folds": 2}
    unskew.compare(data=sites, **options, out=tmp_path, quiet=True, workers=1)
    model = unskew.load(tmp_path)
    assert "recommended method, fedavg" in model.notes[0] and len(model.predict(NEW)) == 12


def test_one_columns_code_for_a_gap_holds_there_alone_and_in_predictions(run):
    frame = patients(80).assign(visits=[0, 1, 2, 3] * 20)
    coded = frame.assign(chol=(frame.chol + 1).fillna(0))
    options = {"label": "disease", "clients": 2, "rounds": 2}
    blank = run(data=frame.assign(chol=frame.chol + 1), **options)
    told = run(data=coded, missing="Chol=0", **options)
    assert told.summary.inputs["features"] == blank.summary.inputs["features"]
    expected = unskew.load(blank.folder).predict_proba(frame.assign(chol=frame.chol + 1))
    assert (unskew.load(told.folder).predict_proba(coded) == expected).all()
    with pytest.raises(unskew.InputError, match="no column 'col'.*Correct --missing"):
        run(data=coded, missing="col=0", **options)


def test_an_identifier_is_kept_as_written_and_an_absurd_value_is_named(run, tmp_path):
    model = unskew.load(run(data=patients(80), label="disease", clients=2, rounds=1).folder)
    new = patients(3).assign(id=["007", "12", "A-1"], age=[50, 430, 60])
    new.to_csv(tmp_path / "new.csv", index=False)
    with pytest.warns(UserWarning, match="'age', 1 of 3 rows .* 430 in row 3"):
        frame = model.predict_frame(tmp_path / "new.csv", keep="id")
    assert (frame.columns[0], list(frame["id"])) == ("id", ["007", "12", "A-1"])


@pytest.mark.filterwarnings("ignore:Skipped")
@pytest.mark.parametrize("gap", ["", ",,,,,,,,", "Second ward", "id," + ",".join(NEW.columns)])
def test_answers_keep_their_rows(trained, tmp_path, gap):
    lines = NEW.set_axis([f"P{row}" for row in NEW.index]).to_csv(index_label="id").splitlines()
    (path := tmp_path / "new.csv").write_text("\n".join([*lines[:3], gap, *lines[3:], ""]))
    model, expected = unskew.load(trained, site="a"), np.insert(scored(trained), 2, np.nan, 0)
    np.testing.assert_allclose(model.predict_proba(path), expected, atol=1e-6)
    assert (
        model.predict(path).tolist()
        == np.insert(model.predict(NEW).astype(object), 2, None).tolist()
    )
    found = pd.read_csv(
        io.StringIO(command(trained, path, "--for-site", "a", "--keep", "id").stdout)
    )
    assert found.id.fillna("")[:4].tolist() == ["P0", "P1", "", "P2"]
    np.testing.assert_allclose(found.iloc[:, 2:], expected, atol=1e-6)


def test_a_last_patient_without_values_is_named(trained, tmp_path):
    text = NEW.set_axis([f"P{row}" for row in NEW.index]).to_csv(index_label="id")
    (tmp_path / "new.csv").write_text(text + "P99,,,,,,,,\n")
    with pytest.warns(UserWarning, match="1 of 13 rows are empty in every column.*row 14 of"):
        frame = unskew.load(trained).predict_frame(tmp_path / "new.csv", keep="id")
    assert frame.id.tolist()[-2:] == ["P11", "P99"]


@pytest.mark.parametrize("factor", [1 / 88.4, 1 / 7.5, 7.5])
def test_a_column_in_another_unit_is_named(trained, factor):
    with pytest.warns(UserWarning, match="column 'age'.*Check the unit"):
        unskew.load(trained).predict(NEW.assign(age=NEW.age * factor))


def test_starting_weights_bring_their_preprocessing(trained, run):
    rows = patients(80, seed=3).iloc[:, ::-1].assign(age=lambda own: own.age + 20, more=range(80))
    options = {"label": "disease", "clients": 2, "rounds": 1, "lr": 1e-12}
    options["init"] = trained / "model.safetensors"
    result, expected = run(data=rows, **options), unskew.load(trained).predict_proba(NEW)
    np.testing.assert_allclose(unskew.load(result.folder).predict_proba(NEW), expected, atol=1e-5)
    assert "no input for them: more" in "".join(result.summary.notes)
    rows = rows.drop(columns="more")
    renamed = run(data=rows.rename(columns={"age": "years"}), **options)
    assert "--rename years=age" in "".join(renamed.summary.notes).replace("'", "")
    released = run(data=rows, init_schema=False, **options)
    assert released.summary.inputs["features"][0]["name"] == "smoker"


def test_a_few_rows_in_another_unit_are_named(trained):
    pressures = NEW["blood pressure"].mask(NEW.index == 3, 1.2)
    with pytest.warns(UserWarning, match="1 of 12 rows .* 1.2 in row 4"):
        unskew.load(trained).predict(NEW.assign(**{"blood pressure": pressures}))
