"""psd-worker's model.embeddings: training, eval, predict and model.init."""

import csv
import json
import random
import re
import select
import subprocess
from pathlib import Path

import numpy as np
import pytest

from faults import STORED, advance, wait_ready
from harness import BUILD, DEADLINE_SECONDS, ROOT, changed, read_safetensors, serving, training

USERS, ITEMS = "embeddings.user", "embeddings.item"
JOB = {
    "sync.slots": 4,
    "model.embeddings": {"columns": ["user", "item"], "dim": 5, "interaction": "fm", "scale": 0.1},
    "model.layers": [{"units": 6, "activation": "tanh"}, {"units": 1}],
    "model.loss": "binary_cross_entropy",
    "optimizer.embeddings.learning_rate": 0.1,
    "data": {"train": "train.csv", "test": "test.csv", "normalize": "none"},
    "train.batch_size": 50,
    "train.epochs": 4,
}
FLEETING = {"model.embeddings.min_count": 2, "model.embeddings.expire_steps": 5,
            "optimizer.clip_norm": 0.1, "data.validation_split": 0.2}
STOPPING = {**FLEETING, "train.epochs": 50, "train.early_stopping": {"patience": 2}}
LONG = {**FLEETING, "train.epochs": 10**8}


def clicks(count, seed, first_user=-3):
    """Rows of a user, a number, an item and a label. Few users are common, and many are rare."""
    generator = random.Random(seed)
    for _ in range(count):
        user, item = int(200 ** generator.random()) + first_user, generator.randrange(12)
        x = round(generator.uniform(-1, 1), 3)
        yield user, x, item << 40, int(user % 2 + item % 3 + x + generator.gauss(0, 1) > 1.5)


def write(path, rows, header="user,x,item,y"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")


def prepared(make_job, changes=None, **size):
    job = make_job(changed(training(JOB, **{"workers": 1, **size}), changes))
    write(job.folder / "train.csv", clicks(430, 1))
    write(job.folder / "test.csv", clicks(1100, 2))
    return job


def trained(make_job, changes=None, **size):
    job = prepared(make_job, changes, **size)
    job.result = job.run()
    return job


def outcome(job):
    figures = ("steps", "loss", "validation_loss", "test_loss", "test_auc", "weights_digest")
    return [job.result[figure] for figure in figures], job.model()


def offline(job, *arguments):
    return job.spawn("offline", [BUILD / "psd-worker", *arguments])


def rows_of(weights, table):
    return dict(zip(weights[f"{table}.keys"].tolist(), weights[f"{table}.weight"].tolist()))


def probabilities(weights, rows):
    """JOB's model, by NumPy."""
    user, item = (np.array([table.get(row[column], [0] * 5) for row in rows])
                  for table, column in [(rows_of(weights, USERS), 0), (rows_of(weights, ITEMS), 2)])
    inputs = np.hstack([[[row[1]] for row in rows], user, item])
    hidden = np.tanh(inputs @ weights["layers.0.weight"].T + weights["layers.0.bias"])
    logits = hidden @ weights["layers.1.weight"][0] + weights["layers.1.bias"]
    return 1 / (1 + np.exp(-logits - (user * item).sum(1)))


def predicted(job, model, data):
    lines = offline(job, "predict", model, data).wait().out.splitlines()
    return [float(row["probability_1"]) for row in csv.DictReader(lines)]


@pytest.fixture(scope="module")
def plain(make_module_job):
    return trained(make_module_job)


@pytest.fixture(scope="module")
def stopped(make_module_job):
    return trained(make_module_job, STOPPING)


def test_each_id_of_the_training_set_gets_a_row_and_the_model_learns(plain):
    users, _, items, _ = zip(*clicks(430, 1))
    assert list(rows_of(plain.weights(), USERS)) == sorted(set(users))
    assert list(rows_of(plain.weights(), ITEMS)) == sorted(set(items))
    assert plain.result["test_auc"] > 0.7


@pytest.mark.parametrize("name", ["plain", "stopped"])
def test_eval_gives_the_figures_of_the_jobs_own_test(request, name):
    job = request.getfixturevalue(name)
    figures = offline(job, "eval", "--json", "model.safetensors", "test.csv").result()
    for figure in "loss", "accuracy", "auc":
        assert figures[figure] == pytest.approx(job.result[f"test_{figure}"], rel=1e-6)


def test_predict_reads_unseen_ids_as_zeros(plain):
    rows = list(clicks(1100, 2))
    unseen = sum(row[0] not in plain.weights()[f"{USERS}.keys"] for row in rows)
    assert predicted(plain, "model.safetensors", "test.csv") == pytest.approx(
        probabilities(plain.weights(), rows), abs=1e-5)
    assert unseen > 0 and f"read as zeros: {unseen}\n" in plain.processes[-1].log


def test_a_stored_model_still_predicts(plain):
    model = ROOT / "tests/fixtures/worker-model-v2.safetensors"
    assert predicted(plain, model, "test.csv") == pytest.approx(
        probabilities(read_safetensors(model)[0], list(clicks(1100, 2))), abs=1e-5)


def test_predict_answers_a_row_on_a_pipe_without_reading_a_large_table(plain):
    tensors, metadata = read_safetensors(plain.folder / "model.safetensors")
    del tensors[f"{USERS}.weight"]
    count = 1 << 22
    tensors[f"{USERS}.keys"] = np.arange(count)
    tensors[f"{USERS}.weight"] = np.zeros((count, 5), "f4")
    header, size = {"__metadata__": metadata}, 0
    for name, values in tensors.items():
        header[name] = {"dtype": "I64" if name.endswith(".keys") else "F32", "shape": values.shape,
                        "data_offsets": [size, size := size + values.nbytes]}
    text = json.dumps(header).encode()
    with open(plain.folder / "large", "wb") as file:
        file.writelines([len(text).to_bytes(8, "little"), text, *list(tensors.values())[:-1]])
        file.truncate(8 + len(text) + size)

    with subprocess.Popen([BUILD / "psd-worker", "predict", file.name, "-"], text=True,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as predict:
        print("user,x,item\n7,0.5,0", file=predict.stdin, flush=True)
        assert select.select([predict.stdout], [], [], DEADLINE_SECONDS)[0]
        assert predict.stdout.readline().startswith("prediction,")
        assert predict.stdout.readline().count(",") == 2
        resident = re.search(r"/large\n(?:.*\n)*?Rss: +(\d+) kB",
                             Path(f"/proc/{predict.pid}/smaps").read_text())
    assert int(resident[1]) << 10 < size / 2


@pytest.mark.parametrize("shards, workers", [(1, 4), (2, 1), (2, 2), (3, 2), (3, 4)])
def test_any_number_of_workers_and_shards(make_job, stopped, shards, workers):
    job = trained(make_job, STOPPING, shards=shards, workers=workers)
    assert outcome(job) == outcome(stopped)


def test_each_key_of_those_jobs_takes_part(make_job, stopped):
    assert stopped.result["state"] == "early_stopped"
    for key in "model.embeddings.min_count", "model.embeddings.expire_steps", "optimizer.clip_norm":
        assert trained(make_job, {**STOPPING, key: None}).model() != stopped.model(), key


def test_losing_a_shard_and_a_worker_changes_no_bit(make_job):
    job = prepared(make_job, {**LONG, **STORED, "state.every_steps": 50}, shards=2, workers=2)
    shards, workers = job.start()
    job.wait_step(60)
    workers[1].kill()
    shards[1].kill()
    shards[1], workers[1] = job.psd(1), job.worker(1)
    wait_ready(job)
    advance(job)
    job.ask("stop")
    steps = job.finish(shards, workers)["steps"]
    assert job.model() == trained(make_job, {**LONG, "train.steps": steps}).model()


def test_resuming_on_other_numbers_of_shards(make_job, stopped):
    job = prepared(make_job, {**STOPPING, **STORED})
    best, step = stopped.result["best_epoch"], 0
    for shards, workers, epochs in (2, 2, 1), (3, 1, best + 1), (1, 2, 50):
        job.configure({"cluster.ps": ["127.0.0.1:0"] * shards, "cluster.worker": workers,
                       "train.epochs": epochs})
        job.result = job.run()
        assert (job.result["resumed_from"] or 0) == step
        step = job.result["steps"]
    assert outcome(job) == outcome(stopped)


def test_init_goes_on_with_new_ids_and_may_be_replaced_by_the_output(make_job, plain):
    job = prepared(make_job, {"model.init": "model.safetensors"}, shards=2, workers=2)
    (job.folder / "model.safetensors").write_bytes(plain.model())
    rows = list(clicks(200, 3, first_user=100))
    write(job.folder / "train.csv", rows)
    job.run()
    before, after = rows_of(plain.weights(), USERS), rows_of(job.weights(), USERS)
    used = {row[0] for row in rows}
    assert used - set(before) and used & set(before) and set(after) == used | set(before)
    assert {user for user in after if after[user] != before.get(user)} == used


def test_init_finds_its_columns_in_another_order(make_job, plain):
    job = prepared(make_job, {"model.init": str(plain.folder / "model.safetensors"),
                              "optimizer.learning_rate": 1e-30, "data.label": "y",
                              "optimizer.embeddings.learning_rate": 1e-30})
    for name, rows in ("train.csv", clicks(430, 1)), ("test.csv", clicks(1100, 2)):
        write(job.folder / name, (row[::-1] for row in rows), header="y,item,x,user")
    assert job.run()["test_loss"] == plain.result["test_loss"]


@pytest.mark.parametrize("changes, message", [
    ({"model.embeddings.dim": 4}, "has rows of 5, but model.embeddings.dim is 4"),
    ({"model.embeddings.columns": ["user", "x"]}, "model.embeddings"),
    ({"model.embeddings": None, "optimizer.embeddings": None}, "model.embeddings"),
], ids=["dim", "columns", "none"])
def test_init_with_other_embeddings_is_refused(make_job, plain, changes, message):
    job = prepared(make_job, {"model.init": str(plain.folder / "model.safetensors"), **changes})
    assert message in job.worker().error(2)


@pytest.mark.parametrize("changes, message", [
    ({"model.embeddings.columns": "user"}, "only one is embedded"),
    ({"model.loss": "cross_entropy", "model.layers": [{"units": 2}]},
     "the model has 2; use binary_cross_entropy"),
    ({"sync.mode": "async"}, "model.embeddings needs sync"),
    ({"sync.backup_workers": 1}, "model.embeddings needs sync"),
], ids=["column", "outputs", "async", "backup"])
def test_refusals(make_job, changes, message):
    assert message in prepared(make_job, changes, workers=2).worker().error(2)


def test_factorisation_of_a_headerless_file_of_texts_finds_what_only_pairs_show(make_job):
    job = prepared(make_job, {
        "model": {"embeddings": {"columns": [0, 1], "dim": 2, "interaction": "fm"},
                  "layers": [{"units": 1}], "loss": "mse"},
        "data": {"train": "train.csv", "test": "train.csv", "header": False}, "train.epochs": 30})
    cells = [(f"ü {a}", "i" * b, (-1) ** (a + b)) for a in range(10) for b in range(10)]
    write(job.folder / "train.csv", cells, header="")
    assert job.run()["test_rmse"] < 0.05
    assert job.weights()["embeddings.1.weight"].shape == (10, 2)


RATINGS = BUILD / "ratings/ratings.csv"


@pytest.mark.skipif(not RATINGS.exists(), reason="make demo-ratings has not fetched the ratings")
def test_the_ratings_demo_reaches_an_rmse_of_089(make_job):
    command = [BUILD / "psd-launch", "-c", ROOT / "config/ratings.yaml", "--run-dir", "run",
               "--set", f"data.train={RATINGS}", "--json"]
    assert make_job(serving()).spawn("psd-launch", command).result()["validation_rmse"] <= 0.89
