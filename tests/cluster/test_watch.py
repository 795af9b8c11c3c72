"""What psctl tells somebody who follows a job."""

import pytest

from harness import serving


@pytest.mark.parametrize("name, key", [
    ("optimizer.learning_rate", "optimizer.learning_rate"), ("epochs", "train.epochs"),
    ("early_stopping.patience", "train.early_stopping.patience"),
    ("rate", None), ("my.epochs", None), ("momentum", None)])
def test_set_warns_of_a_name_that_is_a_key_unless_the_file_declares_it(make_job, name, key):
    job = make_job(serving({"variables": {"momentum": 0}}))
    job.start_shards()
    psctl = job.psctl("set", name, 3).wait()
    assert psctl.out == "3\n"
    assert ("does not change the job" in psctl.log and key in psctl.log) if key else not psctl.log
