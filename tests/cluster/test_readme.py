"""The README's recipes work as they are written."""

import csv
import gzip
import json
import random
import re
import shlex

import pytest

import readme
from harness import ROOT, read_safetensors

TABLE = readme.section("Train on your own table")
RECOMMENDER = readme.section("Train a recommender")
COMMANDS, BY_HAND = (block.splitlines() for block in readme.blocks(TABLE, "sh"))
LAUNCH = COMMANDS[0].partition("#")[0].strip()
CHANGES = dict(re.findall(r"^\| (.*?) \| (`.*) \|$", TABLE, re.M))
HEADER = "id,length,island,zip,notes,species\n"


def birds(count, seed=1):
    """Lines of a table with row numbers and gaps, in which one bird in five is a long gentoo."""
    draw = random.Random(seed)
    return [f"{row},{draw.gauss(50 if row % 5 == 0 else 40, 1.5):.1f},"
            f"{draw.choice(['Biscoe', 'Dream', 'NA'])},{draw.choice([10115, 20095, 80331])},"
            f"{draw.choice(['ringed', 'seen'])},{'gentoo' if row % 5 == 0 else 'adelie'}\n"
            for row in range(count)]


def model_of(job):
    return (job.folder / "model.safetensors").read_bytes()


def columns_of(job):
    """The model's features by name, and whether each is categorical."""
    schema = json.loads(read_safetensors(job.folder / "model.safetensors")[1]["psd.schema"])
    return {it["name"]: it["categorical"] for it in schema["columns"]["features"]}


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def flags(text):
    """Turns "`key: value` in `section`" into --set, which takes the same YAML."""
    words = []
    for pairs, section in re.findall(r"((?:`\w+: [^`]+`(?: or )?)+)(?: in `([\w.]+)`)?", text):
        for key, value in re.findall(r"`(\w+): ([^`]+)`", pairs):
            words += ["--set", f"{section}.{key}={value}".lstrip(".")]
    assert words
    return words


def launch(job, *arguments):
    return readme.start(job, f"{LAUNCH} --json {shlex.join(arguments)}")


def table_job(make_job):
    job = readme.job_of(make_job, TABLE)
    (job.folder / "table.csv").write_text(HEADER + "".join(birds(200)))
    return job


@pytest.fixture
def job(make_job):
    return table_job(make_job)


@pytest.fixture(scope="module")
def first(make_module_job):
    """The table's job after its commands, which are its first processes."""
    job = table_job(make_module_job)
    for line in COMMANDS:
        readme.start(job, line).wait()
    return job


def test_a_table_is_trained_evaluated_and_predicted(first):
    training, evaluation = first.processes[:2]
    assert 'left out: "id"' in training.log and 'gaps filled: "island"' in training.log
    assert columns_of(first) == {"length": False, "island": True, "zip": False, "notes": True}
    assert float(re.search(r"accuracy +([\d.]+)%", evaluation.out)[1]) > 95
    pairs = zip(rows_of(first.folder / "predictions.csv"), rows_of(first.folder / "table.csv"))
    assert sum(guess["prediction"] == row["species"] for guess, row in pairs) > 190
    assert "<svg" in (first.folder / "history.svg").read_text()


def test_a_finished_job_trains_again_only_when_fresh(first):
    model = model_of(first)
    again = launch(first).wait()
    assert "is not trained again" in again.log and "step 1 of" not in again.log
    assert "step 1 of" in launch(first, readme.quoted(TABLE, "--fresh")).wait().log
    assert model_of(first) == model


def test_a_start_by_hand_can_be_watched_and_gives_the_same_model(job, first):
    server, *workers = BY_HAND
    processes = [readme.start(job, server)]
    watch = readme.start(job, readme.quoted(TABLE, "psctl"))
    job.wait_until(lambda: watch.out, "the first status")
    processes += [readme.start(job, line) for line in workers]
    for process in [*processes, watch]:
        process.wait()
    assert re.search("finished|stopped", watch.out)
    assert model_of(job) == model_of(first)


def check_columns(job, change, first):
    launch(job, *change).wait()
    assert columns_of(job) == {"length": False, "island": True, "zip": True}


def check_several_files(job, change, first):
    lines = birds(200)
    (job.folder / "table.csv").unlink()
    for name, part in ("a", lines[:70]), ("b", lines[70:]):
        with gzip.open(job.folder / "logs" / f"{name}.csv.gz", "wt") as file:
            file.write(HEADER + "".join(part))
    launch(job, *change).wait()
    assert model_of(job) == model_of(first)


def check_rare_class(job, change, first):
    process = launch(job, *change)
    assert process.result()["validation_auc"] > 0.95
    assert "the best by validation auc" in process.log
    assert rows_of(job.folder / "history.csv")[0] != rows_of(first.folder / "history.csv")[0]


def check_going_on(job, change, first):
    (job.folder / "old.safetensors").write_bytes(model_of(first))
    (job.folder / "table.csv").write_text(HEADER + "".join(birds(200, seed=2)))
    launch(job, *change).wait()
    warm, cold = (float(rows_of(it.folder / "history.csv")[0]["loss"]) for it in (job, first))
    assert warm < cold / 2


def check_same_bits(job, change, first):
    def digest(workers, *arguments):
        result = launch(job, "--fresh", "--set", f"cluster.worker={workers}", *arguments).result()
        return result["weights_digest"]
    assert digest(1, *change) == digest(3, *change)
    assert digest(1) != digest(3)


def check_extra_worker(job, change, first):
    change += ["--set", "train.epochs=1e9", "--set", "train.early_stopping=null"]
    launcher = launch(job, *change)
    extra = readme.start(job, f"psd-worker train -c job.yaml {readme.quoted(TABLE, '--task auto')} "
                              + shlex.join(change))
    job.wait_status(lambda it: any(worker["extra"] and worker["slots"] for worker in it["workers"]))
    extra.kill()
    step = job.wait_step(job.status()["step"] + 10)["step"]
    job.ask("stop")
    assert launcher.result()["steps"] >= step


CHECKS = {"leave columns out": check_columns, "read several files": check_several_files,
          "find a rare class": check_rare_class, "go on from a model": check_going_on,
          "get the same bits": check_same_bits, "let workers": check_extra_worker}


def test_every_check_has_its_row():
    assert len(CHANGES) == len(CHECKS)


@pytest.mark.parametrize("purpose", CHANGES)
def test_a_change_does_what_its_row_says(job, first, purpose):
    check, = (check for start, check in CHECKS.items() if purpose.startswith(start))
    check(job, flags(CHANGES[purpose]), first)


def test_the_recommender_is_the_job_of_the_demo():
    demo = re.sub(r"^#.*\n", "", (ROOT / "config/ratings.yaml").read_text(), flags=re.M)
    assert readme.blocks(RECOMMENDER, "yaml") == [demo]


def test_a_recommender_learns_its_ids_and_takes_new_ones(make_job):
    job = readme.job_of(make_job, RECOMMENDER)
    draw = random.Random(1)
    users, movies = ([draw.uniform(-1, 1) for _ in range(50)] for _ in range(2))
    (job.folder / "ratings.csv").write_text("userId,movieId,rating\n" + "".join(
        f"{u},{m},{3 + users[u] + movies[m]:.1f}\n" for u in range(50) for m in range(50)))
    result = launch(job).result()
    assert result["validation_rmse"] < 0.2  # The mean rating gives 0.8.

    (job.folder / "new.csv").write_text("userId,movieId\n7,9\n1000,9\n")
    output = readme.start(job, "psd-worker predict ratings.safetensors new.csv").wait().out
    known, unknown = map(float, output.split()[1:])
    assert known == pytest.approx(3 + users[7] + movies[9], abs=0.4)
    assert unknown == pytest.approx(3 + movies[9], abs=0.6)

    cached = launch(job, *flags(re.search(r"larger than memory, (.*)", RECOMMENDER)[1])).result()
    assert cached["weights_digest"] == result["weights_digest"]
    assert list((job.folder / "cache").glob("*.psd-cache"))
