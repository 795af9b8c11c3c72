"""What a job of classes reports of its model, and stopping early on a chosen measure."""

import csv
import json
import re

import numpy as np
import pytest

from harness import BUILD, training, write_safetensors, write_table

FEATURES = 20
HISTORY_COLUMNS = ["epoch", "step", "learning_rate", "loss", "validation_loss",
                   "validation_accuracy"]


def rows_of(count, seed, *, share=0.3, kinds=None):
    """Noisy rows of two classes. With `kinds`, there are only that many distinct inputs."""
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(kinds or count, FEATURES)).round(2)
    inputs = inputs[random.integers(kinds, size=count)] if kinds else inputs
    risk = inputs[:, 0] + inputs[:, 1] + random.normal(0, 1.5, count)
    return np.column_stack([inputs, risk > np.quantile(risk, 1 - share)])


def classifier(make_job, changes=None, *, tables=None, **size):
    tables = tables or {"train": rows_of(80, 1), "validation": rows_of(150, 2),
                        "test": rows_of(70, 3)}
    job = make_job(training({
        "model": {"layers": [{"units": 24, "activation": "tanh"}, {"units": "auto"}],
                  "loss": "cross_entropy"},
        "data": {"normalize": "none", **{kind: f"{kind}.csv" for kind in tables}},
        "train.history": "history.csv", **(changes or {})}, **size))
    for kind, table in tables.items():
        write_table(job.folder / f"{kind}.csv", table)
    return job


def history(job):
    with (job.folder / "history.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def evaluate(job, table, *flags):
    command = [BUILD / "psd-worker", "eval", "model.safetensors", table, *flags]
    return job.spawn("eval", command).wait()


def plain_auc(scores, labels):
    margins = scores[labels == 1][:, None] - scores[labels == 0]
    return np.mean((1 + np.sign(margins)) / 2, dtype=float)


def log_odds(weights, table):
    """Of distinct rows only, so that equal ones tie."""
    inputs, places = np.unique(table[:, :-1], axis=0, return_inverse=True)
    hidden = np.tanh(inputs @ weights["layers.0.weight"].T + weights["layers.0.bias"])
    logits = hidden @ weights["layers.1.weight"].T + weights["layers.1.bias"]
    return (logits[:, 0] if logits.shape[1] == 1 else logits[:, 1] - logits[:, 0])[places.ravel()]


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_auc_is_in_the_result_the_history_and_eval(make_job, loss):
    tables = {"train": rows_of(80, 1), "validation": rows_of(700, 2, share=0.01),
              "test": rows_of(301, 3, kinds=6)}
    job = classifier(make_job, {"model.loss": loss}, tables=tables, workers=3)
    shards, workers = job.start()
    result = job.finish(shards, workers)
    for kind in ("validation", "test"):
        expected = plain_auc(log_odds(job.weights(), tables[kind]), tables[kind][:, -1])
        assert result[f"{kind}_auc"] == pytest.approx(expected, abs=1e-9)
        assert evaluate(job, f"{kind}.csv", "--json").result()["auc"] == pytest.approx(expected)
    assert f"auc       {result['test_auc']:.4f}\n" in evaluate(job, "test.csv").out
    assert f"test auc {result['test_auc']:.4f}" in workers[0].log

    rows = history(job)
    assert list(rows[0]) == HISTORY_COLUMNS + ["validation_auc"]
    assert float(rows[-1]["validation_auc"]) == pytest.approx(result["validation_auc"])
    assert ">auc<" in (job.folder / "history.svg").read_text()
    lines = re.findall(r"^.*epoch \d+ of.*$", shards[0].log, re.MULTILINE)
    assert len(lines) == 5 and all("auc" in line and len(line) <= 80 for line in lines)
    assert "only one class" not in shards[0].log


@pytest.mark.parametrize("scale, offset", [(1, 0), (500, 0), (1e-5, -3)],
                         ids=["plain", "saturated", "crowded"])
def test_auc_is_the_same_for_any_number_of_slots(make_job, scale, offset):
    table = rows_of(900, 4, kinds=200)
    results = []
    for workers, slots in [(1, 1), (3, 7)]:
        job = classifier(make_job, {
            "model": {"layers": [{"units": 1}], "loss": "binary_cross_entropy", "init": "init"},
            "optimizer": {"name": "sgd", "learning_rate": 1e-30}, "train.steps": 1,
            "sync.slots": slots}, tables={"train": table, "test": table}, workers=workers)
        write_safetensors(job.folder / "init", {"layers.0.bias": [offset],
                                                "layers.0.weight": np.eye(1, FEATURES) * scale})
        results.append(job.run())
    scores = np.float32(table[:, 0]) * np.float32(scale) + np.float32(offset)
    assert results[0]["test_auc"] == results[1]["test_auc"]
    assert results[0]["test_auc"] == pytest.approx(plain_auc(scores, table[:, -1]), abs=1e-9)
    assert results[0]["validation_auc"] is None


def three_classes(seed):
    table = rows_of(60, seed)
    table[::3, -1] = 2
    return table


def test_more_classes_have_no_auc_and_cannot_stop_on_it(make_job):
    job = classifier(make_job, tables={"train": three_classes(1), "validation": three_classes(2)})
    assert not [key for key in job.run() if "auc" in key]
    assert list(history(job)[0]) == HISTORY_COLUMNS
    assert "auc" not in evaluate(job, "validation.csv", "--json").result()

    job.configure({"train.early_stopping": {"patience": 2, "metric": "auc"}})
    job.start_shards()
    assert "needs two classes, but the model has 3" in job.worker().error(2)


def test_validation_rows_of_one_class_have_no_auc_to_stop_on(make_job):
    held_out = rows_of(40, 2)
    job = classifier(make_job, tables={"train": rows_of(80, 1),
                                       "validation": held_out[held_out[:, -1] == 0]})
    assert job.run()["validation_auc"] is None
    assert evaluate(job, "validation.csv", "--json").result()["auc"] is None

    job.configure({"train.early_stopping": {"patience": 2, "metric": "auc"}})
    shards, workers = job.start()
    assert "both classes" in workers[0].error(2)
    shards[0].wait(2)


@pytest.mark.parametrize("metric, loss", [
    ("auc", "cross_entropy"), ("accuracy", "cross_entropy"), ("rmse", "mae")])
def test_early_stopping_keeps_the_best_epoch_by_its_metric(make_job, metric, loss):
    job = classifier(make_job, {"model.loss": loss, "train.epochs": 300,
                                "train.early_stopping": {"patience": 12, "metric": metric}})
    result, rows = job.run(), history(job)
    values = [float(row[f"validation_{metric}"]) for row in rows]
    losses = [float(row["validation_loss"]) for row in rows]
    best = 1 + values.index(min(values) if metric == "rmse" else max(values))
    assert best != 1 + losses.index(min(losses)), "the data cannot tell the metric from the loss"
    assert (result["state"], result["best_epoch"]) == ("early_stopped", best)
    assert result["epochs"] == best + 12
    kept = evaluate(job, "validation.csv", "--json").result()
    assert kept[metric] == pytest.approx(values[best - 1]) == result[f"validation_{metric}"]


def test_a_resumed_job_remembers_its_aucs(make_job):
    stopping = {"train.early_stopping": {"patience": 12, "metric": "auc"}, "train.epochs": 300}
    whole = classifier(make_job, stopping)
    expected = whole.run()
    job = classifier(make_job, {**stopping, "state.dir": "state",
                                "train.epochs": expected["best_epoch"] + 1})
    job.run()
    job.configure({"train.epochs": 300})
    result = job.run()
    assert result["resumed_from"] > 0
    for key in ("best_epoch", "validation_auc", "test_auc", "weights_digest"):
        assert result[key] == expected[key]
    assert history(job) == history(whole)


@pytest.mark.parametrize("kind", ["validation", "test"])
def test_a_model_that_predicts_one_class_draws_a_warning_until_classes_are_weighted(make_job, kind):
    tables = {"train": rows_of(400, 1, share=0.03), kind: rows_of(200, 2, share=0.03)}
    for weighted in (False, True):
        job = classifier(make_job, {
            "model.layers": [{"units": "auto"}], "train.batch_size": 50,
            "optimizer": {"name": "sgd", "learning_rate": 0.3},
            "model.class_weight": "balanced" if weighted else None}, tables=tables)
        shards, workers = job.start()
        job.finish(shards, workers)
        scored = evaluate(job, f"{kind}.csv", "--json")
        assert (json.loads(scored.out)["classes"][1]["recall"] > 0) == weighted
        assert ('warning: the model predicts only one class, "0"' in scored.log) != weighted
        assert ("warning: the model predicts only one class" in shards[0].log) != weighted
