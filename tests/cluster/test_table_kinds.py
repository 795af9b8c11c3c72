"""Tables as people have them: nothing is named but the path and the label."""

import csv
import datetime
import gzip
import io
import json
import os
import random
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, read_safetensors, training

FIXTURE = Path(__file__).parents[1] / "fixtures" / "job-v1-first-rules"
HEADER = "Id,name,day,town,wet,depth,grade\n"
JOB = {
    "model": {"layers": [{"units": 16, "activation": "tanh"}, {"units": "auto"}],
              "loss": "cross_entropy"},
    "optimizer": {"name": "adam", "learning_rate": 0.05},
    "data": {"train": "visits.csv", "label": "grade", "validation_split": 0.2},
    "train": {"epochs": 20, "batch_size": 32, "output": "model.safetensors"},
}


def visits(count=280, towns=("Ayr", "Bath", "Cork")):
    """The grade is + at weekends, and else 0 in Ayr and - elsewhere."""
    generator = random.Random(1)
    lines = []
    for row in range(count):
        day = datetime.date(2024, 1, 1) + datetime.timedelta(days=row)
        town = generator.choice(towns)
        depth = "NA" if row % 9 == 0 else round(generator.random(), 2)
        grade = "+" if day.weekday() > 4 else "0" if town == "Ayr" else "-"
        lines.append(f"{row + 1},Ann {row},{day:%d/%m/%Y},{town},{row % 2 == 0},{depth},{grade}\n")
    return "".join(lines)


def visit_job(make, text=HEADER + visits(), changes=None):
    job = make(training({**JOB, **(changes or {})}))
    (job.folder / "visits.csv").write_text(text)
    return job


def predict(job, *arguments, text="", model="model.safetensors"):
    return subprocess.run([BUILD / "psd-worker", "predict", model, *arguments], cwd=job.folder,
                          input=text, capture_output=True, text=True, timeout=DEADLINE_SECONDS)


def rows_of(done):
    assert done.returncode == 0, done.stderr
    return list(csv.DictReader(io.StringIO(done.stdout)))


@pytest.fixture(scope="module")
def trained(make_module_job):
    job = visit_job(make_module_job)
    launch = job.launch()
    return job, launch.result(), launch.log


def test_a_mixed_table_trains_at_the_first_launch_and_says_how(trained):
    _, result, log = trained
    assert result["validation_accuracy"] == 1
    for words in ('categories: "town" (3), "wet" (2)', 'dates: "day" (trend', "day first",
                  'left out: "Id" (row numbers), "name" (text', 'gaps filled: "depth" (32)'):
        assert words in log


def test_the_line_in_a_refusal_settles_every_problem(make_job):
    text = "a,b,day,grade\n" + "".join(
        f"{row if row != 3 else 'none'},${row}.50,0{row % 9 + 1}/02/2024,{'+-'[row % 2]}\n"
        for row in range(30))
    job = visit_job(make_job, text, {"train.epochs": 1})
    log = job.launch().wait(2).log
    assert all(f'column "{name}" is' in log for name in ("a", "b", "day"))
    line = re.search(r"add to the data section.*?: (.*)", log)[1]
    config = job.folder / "job.yaml"
    config.write_text(re.sub(r'"data": {', lambda start: f"{start[0]}{line},", config.read_text()))
    assert job.launch().result()["state"] == "finished"


def test_predict_has_a_row_for_each_record_and_keeps_signs(trained):
    text = "day,town,wet,depth\n2024-03-02,Bath,TRUE,\n,,,\n2024-03-05,Bath,false,0.5\n"
    done = predict(trained[0], "-", text=text)
    answers = [row["prediction"] for row in rows_of(done)]
    assert (len(answers), answers[0], answers[2]) == (3, "+", "-")
    assert done.stderr.count("\n") == 1 and ":3: the row has only empty cells" in done.stderr


def test_a_blank_line_in_one_column_is_pointed_out(make_job):
    job = visit_job(make_job, "x,grade\n" + "1,+\n2,-\n" * 5, {"train.epochs": 1})
    job.launch().wait()
    done = predict(job, "-", text='x\n1\n""\n\n2\n')
    assert (len(rows_of(done)), ":5: the blank line above" in done.stderr) == (3, True)


def test_top_keeps_the_likeliest_classes(trained):
    full = rows_of(predict(trained[0], "visits.csv"))
    top = rows_of(predict(trained[0], "visits.csv", "--top", "2"))
    assert list(top[0]) == ["prediction", "class_1", "probability_1", "class_2", "probability_2"]
    for wide, narrow in zip(full, top, strict=True):
        order = sorted("+-0", key=lambda name: -float(wide[f"probability_{name}"]))
        assert [narrow["class_1"], narrow["class_2"]] == order[:2]
        assert narrow["probability_2"] == wide[f"probability_{order[1]}"]


def test_flags_say_how_a_file_is_written(trained):
    text = "x!y!z!w\nday!town!wet!depth\n03/02/2024!Bath!True!1\n"
    flags = ["--skip-rows", "1", "--delimiter", "!", "--header", "true", "--encoding", "latin1"]
    saturday = rows_of(predict(trained[0], "-", *flags, "--date-order", "month_first", text=text))
    assert [row["prediction"] for row in saturday] == ["+"]
    assert predict(trained[0], "-", "--header", "maybe", text=text).returncode == 2


def test_predict_answers_a_row_on_a_pipe_that_stays_open(trained):
    def read_lines(count):
        text = b""
        while text.count(b"\n") < count:
            assert select.select([process.stdout], [], [], DEADLINE_SECONDS)[0]
            more = os.read(process.stdout.fileno(), 4096)
            assert more
            text += more
        return text.decode().splitlines()

    with subprocess.Popen([BUILD / "psd-worker", "predict", "model.safetensors", "-"], bufsize=0,
                          cwd=trained[0].folder, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        process.stdin.write(b"day,town,wet,depth\n2024-03-02,Bath,True,1\n")
        assert read_lines(2)[1].startswith("+,")
        process.stdin.write(b"2024-03-05,Ayr,True,1\n2024-03")
        assert read_lines(1)[0].startswith("0,")
        process.stdin.write(b"-05,Cork,True,1\n")
        assert read_lines(1)[0].startswith("-,")
    assert process.returncode == 0


def test_fine_tuning_starts_from_the_same_predictions(make_job, trained):
    base = trained[0].folder / "model.safetensors"
    job = visit_job(make_job, HEADER + visits(40, ("Bath", "Derry")), {
        "model.init": str(base), "optimizer.learning_rate": 1e-30, "train.epochs": 1})
    assert "a new category" in job.launch().wait().log
    table = trained[0].folder / "visits.csv"
    assert rows_of(predict(job, table)) == rows_of(predict(job, table, model=base))


def test_out_of_memory_names_the_file_and_the_way_out(make_job):
    job = visit_job(make_job, "")
    job.configure({"data": {"train": "visits.csv"}, "model.loss": "mse"})
    (job.folder / "visits.csv").write_text((",".join("1" * 1000) + "\n") * 20_000)
    for megabytes in range(160, 1000, 32):  # The least with which the libraries start.
        worker = job.worker(prefix=["prlimit", f"--as={megabytes << 20}"])
        job.wait_until(lambda: not worker.running or "inputs from" in worker.log)
        if "out of memory after" in worker.log or worker.running:
            break
    assert re.search(r"out of memory after \d+ rows of .*visits.csv.*\{task\}", worker.wait(1).log)


def older_job(make_job, fixture=FIXTURE):
    job = make_job(json.loads((fixture / "job.yaml").read_text()))
    shutil.copytree(fixture, job.folder, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("job.yaml", "model.safetensors"))
    job.configure({"train.epochs": 3})
    return job


def test_a_job_of_the_first_release_goes_on_with_the_columns_it_began_with(make_job):
    """Its row numbers are an input, its times are rounded, and its 4.10 is 4.1."""
    job = older_job(make_job)
    result = job.run()
    assert (result["resumed_from"], result["epochs"]) == (6, 3)
    stored = read_safetensors(FIXTURE / "model.safetensors")[1]
    assert read_safetensors(job.folder / "model.safetensors")[1] == stored
    gap = predict(job, "-", text="Unnamed: 0,time\n1,\n")
    assert (gap.returncode, "a missing value" in gap.stderr) == (2, True)


def test_fresh_is_not_advised_after_an_older_job_has_gone_on(make_job):
    log = older_job(make_job).launch().wait().log
    assert "does not match the stored job" in log and "--fresh" not in log


@pytest.mark.parametrize("tail, begins", [
    (b"99,1760009000,4.1\n", False),
    (b"\0\0" + gzip.compress(b"99,1760009000,4.1\n"), True)], ids=["text", "padded member"])
def test_an_older_job_ignores_what_follows_its_gzip_data(make_job, tail, begins):
    job = older_job(make_job)
    table = job.folder / "data.csv"
    table.write_bytes(gzip.compress(table.read_bytes()) + tail)
    assert job.launch().result()["resumed_from"] == 6
    assert ("not gzipped" in job.launch("--fresh").wait(0 if begins else 2).log) != begins


def test_an_older_job_goes_on_with_a_class_that_its_init_lacks(make_job):
    job = older_job(make_job, FIXTURE.with_name("job-v1-new-class"))
    assert job.launch().result()["resumed_from"] == 6
    assert "cannot gain a new class" in job.launch("--fresh").wait(2).log
