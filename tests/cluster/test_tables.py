"""From a user's files to a model, and from the model to predictions."""

import csv
import gzip
import io
import random
import subprocess

import numpy
import pytest

from harness import BUILD, DEADLINE_SECONDS, training

HEADER = ["note", "size", "weight", "colour", "fruit"]
FRUITS = {"apple": (2, "red"), "pêche": (5, "red"), "=melon": (8, "green")}
CLASSIFIER = {
    "model": {"layers": [{"units": 8, "activation": "tanh"}, {"units": "auto"}],
              "loss": "cross_entropy"},
    "optimizer": {"name": "adam", "learning_rate": 0.05},
    "data": {"train": "fruit.csv", "ignore": ["note"], "categorical": ["colour"],
             "missing": "drop", "validation_split": 0.2},
    "train": {"epochs": 10, "batch_size": 16, "output": "model.safetensors"},
}


def fruit_rows():
    generator = random.Random(1)
    return [[f'no. {row}, "fresh"', round(size + generator.uniform(-0.5, 0.5), 2),
             round(generator.uniform(100, 200), 1), colour, fruit]
            for row in range(20) for fruit, (size, colour) in FRUITS.items()]


ROWS = fruit_rows()


def table(rows=(HEADER, *ROWS), mark=".", **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(
        [str(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row]
        for row in rows)
    return text.getvalue()


def fruit_job(make, content):
    job = make(training(CLASSIFIER))
    (job.folder / "fruit.csv").write_bytes(content)
    return job


def use_model(job, command, *arguments, text=""):
    return subprocess.run([BUILD / "psd-worker", command, "model.safetensors", *arguments],
                          cwd=job.folder, input=text, capture_output=True, encoding="utf-8",
                          timeout=DEADLINE_SECONDS)


def predictions(job, *arguments, text=""):
    done = use_model(job, "predict", *arguments, text=text)
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


def score(job, *files):
    command = [BUILD / "psd-worker", "eval", "--json", "model.safetensors", *files]
    return job.spawn("eval", command, cwd=job.folder).result()


@pytest.fixture(scope="module")
def trained(make_module_job):
    job = fruit_job(make_module_job, table().encode())
    return job, job.launch().result()


SPELLINGS = {
    "german excel": table(mark=",", delimiter=";", lineterminator="\r\n").encode("cp1252"),
    "unicode text": table(delimiter="\t").encode("utf-16"),
    "quoted with a mark": table(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "title and blank rows": ("Harvest,,,,\n\n" + table() + ",,,,\n\n").encode(),
    "a row with a gap": (table() + "late,NA,150,red,apple\n").encode(),
    "gzip": gzip.compress(table().encode()),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_a_table_give_the_same_weights(make_job, trained, spelling):
    result = fruit_job(make_job, SPELLINGS[spelling]).launch().result()
    assert result["weights_digest"] == trained[1]["weights_digest"]


def test_eval_scores_a_table_without_a_cluster(trained):
    result = score(trained[0], "fruit.csv")
    assert (result["rows"], result["accuracy"]) == (len(ROWS), 1)


def test_predict_matches_names_keeps_cells_and_answers_every_row(trained):
    text = "colour;id;weight;size\nred;a;150;2,0\nred;b;150;\nred;c;150;5\ngreen;=d;150;8\n"
    rows = predictions(trained[0], "-", "--keep", "id", text=text)
    assert [(row["id"], row["prediction"]) for row in rows] == [
        ("a", "apple"), ("b", ""), ("c", "pêche"), ("'=d", "'=melon")]


def test_predict_refuses_a_table_that_lacks_a_column(trained):
    done = use_model(trained[0], "predict", "-", text="size,colour\n2,red\n")
    assert (done.returncode, done.stdout) == (2, "")
    assert 'no column is named "weight"' in done.stderr


BAD_FILES = {
    "is empty": b"",
    "has no rows": table([HEADER]).encode(),
    'fruit.csv:62: column "size" is "big"': (table() + "x,big,1,red,apple\n").encode(),
    "fruit.csv:62: the row has 2 cells": (table() + "x,1").encode(),
    "gzip data is truncated": gzip.compress(table().encode())[:-20],
    "a zip archive": b"PK\3\4" + bytes(40),
}


@pytest.mark.parametrize("words", BAD_FILES)
def test_a_bad_file_gives_status_2_and_no_model(make_job, words):
    job = fruit_job(make_job, BAD_FILES[words])
    assert words in job.launch().wait(2).log
    assert not (job.folder / "model.safetensors").exists()


def test_unequal_parts_with_their_own_classes_train_one_model(make_job):
    job = make_job(training({**CLASSIFIER, "data.train": "part-{task}.csv"}, workers=4))
    by_class = sorted(ROWS, key=lambda row: row[-1])
    for task, rows in enumerate([by_class[:20], [], by_class[20:21], by_class[21:]]):
        (job.folder / f"part-{task}.csv").write_bytes(table([HEADER, *rows]).encode())
    assert job.launch().result()["validation_accuracy"] == 1
    (job.folder / "all.csv").write_bytes(table().encode())
    assert score(job, "all.csv")["accuracy"] == 1


def test_arrays_train_as_their_table_does_and_predict_in_the_labels_units(make_job):
    features = numpy.random.default_rng(1).normal(size=(64, 3)).round(2)
    labels = (features @ [30, -20, 10] + 1000).round(2)
    job = make_job(training({
        "model.layers": [{"units": "auto"}], "optimizer": {"name": "sgd", "learning_rate": 0.2},
        "data": {"train": "data.csv", "normalize": "standard"}, "train": CLASSIFIER["train"]}))
    numpy.savetxt(job.folder / "data.csv", numpy.column_stack([features, labels]), delimiter=",")
    numpy.save(job.folder / "x.npy", numpy.asfortranarray(features))
    numpy.save(job.folder / "y.npy", labels.astype(">f4"))

    digest = job.launch().result()["weights_digest"]
    job.configure({"data.train": {"features": "x.npy", "labels": "y.npy"}})
    assert job.launch().result()["weights_digest"] == digest
    predicted = numpy.array([float(row["prediction"]) for row in predictions(job, "x.npy")])
    assert predicted == pytest.approx(labels, abs=0.1)
    assert score(job, "x.npy", "y.npy")["rmse"] < 0.1
