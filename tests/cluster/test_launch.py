"""psd-launch with the real programs: statuses, restarts, signals and what it leaves behind."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PSD_BUILD", ROOT / "build"))
DEADLINE_SECONDS = 60
ENDLESS = ["--set", "train.epochs=1000000000", "--set", "train.output=null"]
STORED = ["--set", "state.dir=state"]
COUNTER = "cluster: {ps: [localhost:0], worker: 2}\nvariables: {a: 8}\n"
DONE = '"$PSCTL" done --task "$PSD_TASK"'


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


class Launcher:
    """Launches jobs in one folder, and knows their processes by a mark in the environment."""

    def __init__(self, folder):
        self.folder = folder
        self.restarts = False  # Whether the test provokes any.
        self.env = {
            "PATH": os.environ["PATH"],
            "TMPDIR": str(folder / "tmp"),
            "PSCTL": str(BUILD / "psctl"),
            "LAUNCHED_IN": str(folder),
        }
        (folder / "tmp").mkdir()
        (folder / "counter.yaml").write_text(COUNTER)
        shutil.copy(ROOT / "config/tiny.csv", folder)
        tiny = (ROOT / "config/tiny.yaml").read_text()
        (folder / "tiny.yaml").write_text(tiny.replace("address_dir: run", ""))

    def start(self, *arguments, file="tiny.yaml", stdout=subprocess.PIPE, stderr=subprocess.PIPE,
              prefix=()):
        # A test run in the background or under nohup ignores signals, and so would the launcher.
        return subprocess.Popen(
            ["env", "--default-signal", *prefix, BUILD / "psd-launch", "-c", file, *arguments],
            cwd=self.folder, env=self.env, stdout=stdout, stderr=stderr, text=True,
            errors="replace", start_new_session=True)

    def finish(self, process, status):
        out, err = process.communicate(timeout=DEADLINE_SECONDS)
        assert process.returncode == status, err
        assert self.restarts or "restarting it" not in (err or ""), err
        wait_until(lambda: not self.processes())
        assert not list((self.folder / "tmp").iterdir())
        return out, err

    def run(self, *arguments, status=0, file="tiny.yaml"):
        return self.finish(self.start(*arguments, file=file), status)

    def result(self, *arguments, **options):
        return json.loads(self.run("--json", *arguments, **options)[0])

    def processes(self):
        mark = f"LAUNCHED_IN={self.folder}".encode()
        found = {}
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if mark in (entry / "environ").read_bytes().split(b"\0"):
                    found[int(entry.name)] = (entry / "comm").read_text().strip()
            except OSError:
                continue
        return found

    def kill_one(self, program):
        os.kill(min(p for p, name in self.processes().items() if name == program), signal.SIGKILL)

    def step(self):
        reply = subprocess.run(
            [BUILD / "psctl", "-c", self.folder / "run/job.yaml", "get", "global_step"],
            capture_output=True, timeout=DEADLINE_SECONDS)
        return json.loads(reply.stdout) if reply.returncode == 0 else 0

    def start_training(self, *arguments):
        process = self.start("--run-dir", "run", "--json", *ENDLESS, *arguments)
        wait_until(self.step)
        return process


@pytest.fixture
def launcher(tmp_path):
    folder = tmp_path / "it's a $(job)"
    folder.mkdir()
    instance = Launcher(folder)
    yield instance
    for pid in instance.processes():
        try:
            os.kill(pid, signal.SIGKILL)
        except ProcessLookupError:
            continue


def test_without_a_run_dir_the_model_lies_beside_the_file(launcher):
    result = launcher.result()
    assert (result["state"], result["steps"]) == ("finished", 200)
    assert (launcher.folder / "tiny.safetensors").exists()


def test_a_run_dir_keeps_the_logs_and_can_be_used_again(launcher):
    first = launcher.result("--run-dir", "run")
    kept = {path.name for path in (launcher.folder / "run").iterdir()}
    assert {"job.yaml", "psd-0.log", "worker-3.log", "tiny.safetensors"} <= kept
    assert launcher.result("--run-dir=run")["weights_digest"] == first["weights_digest"]


def test_a_users_own_job_yaml_is_not_overwritten(launcher):
    (launcher.folder / "job.yaml").write_text(COUNTER)
    launcher.run("--run-dir", ".", "--", "sh", "-c", DONE, file="job.yaml")
    assert (launcher.folder / "job.yaml").read_text() == COUNTER


@pytest.mark.parametrize("arguments, message", [
    (["--set", "train.epoch=1"], 'did you mean "epochs"'),
    (["--set", "data.train=absent.csv"], "absent.csv"),
    (["--frsh"], "unknown option --frsh"),
    (["--", "./absent"], "cannot run ./absent"),
])
def test_bad_input_is_status_2_and_still_ends_with_json(launcher, arguments, message):
    out, err = launcher.run("--json", *arguments, status=2)
    assert message in err
    result = json.loads(out)
    assert (result["state"], result["steps"], result["weights_digest"]) == ("failed", None, None)
    assert message in result["error"]


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_a_failing_commands_last_line_is_the_error_whatever_its_bytes(launcher, locale):
    launcher.env["LC_ALL"] = locale
    script = r"""echo first; printf '"a\\b" &\t\303\251 \377$(c)\342\n'; exit 7"""
    result = launcher.result("--set", "cluster.worker=1", "--", "sh", "-c", script, status=7)
    assert result["error"] == 'worker 0: "a\\b" &?\u00e9 $(c)'


def test_a_command_that_fails_after_training_keeps_the_figures(launcher):
    script = f'"{BUILD}/psd-worker" train; echo \'a & "b"\'; exit 7'
    result = launcher.result("--set", "cluster.worker=1", "--", "sh", "-c", script, status=7)
    assert (result["state"], result["steps"]) == ("failed", 200)
    assert result["error"] == 'worker 0: a & "b"'


def test_a_diverged_job_is_status_1(launcher):
    result = launcher.result("--set", "optimizer={name: sgd, lr: 1e30}", status=1)
    assert result["state"] == "failed"


def test_changed_settings_are_refused_until_fresh(launcher):
    launcher.run(*STORED)
    assert "train.seed" in launcher.run(*STORED, "--set", "train.seed=2", status=4)[1]
    assert launcher.result(*STORED, "--set", "train.seed=2", "--fresh")["state"] == "finished"


def test_a_job_resumed_with_fewer_workers_keeps_its_slots(launcher):
    longer = ["--set", "train.epochs=40"]
    launcher.run(*STORED, "--set", "train.epochs=3")
    resumed = launcher.result(*STORED, *longer, "--set", "cluster.worker=1")
    assert resumed["resumed_from"] > 0
    assert resumed["weights_digest"] == launcher.result(*longer)["weights_digest"]
    assert "sync.slots" in launcher.run(*STORED, *longer, "--set", "sync.slots=1", status=4)[1]


def test_a_command_runs_as_each_worker_with_labelled_output(launcher):
    out, _ = launcher.run("--", "sh", "-c", f'"$PSCTL" add a 5; {DONE}', file="counter.yaml")
    lines = [line.split(": ") for line in out.splitlines()]
    assert {label for label, value in lines if value in ("13", "18")} == {"worker 0", "worker 1"}


def test_a_failing_command_ends_the_others_and_their_children(launcher):
    script = 'if [ "$PSD_TASK" = 0 ]; then exit 7; fi; sleep 1000 & wait'
    launcher.run("--", "sh", "-c", script, file="counter.yaml", status=7)


def test_workers_that_never_train_fail_the_job(launcher):
    assert "training has not finished" in launcher.result("--", "true", status=1)["error"]


def test_restarts_are_bounded(launcher):
    launcher.restarts = True
    script = "echo >>starts; kill -9 $$"
    result = launcher.result("--set", "cluster.worker=1", "--", "sh", "-c", script, status=1)
    assert result["error"] == "worker 0 was ended by SIGKILL"
    assert (launcher.folder / "starts").read_text() == "\n" * 6


def test_a_worker_lost_for_good_does_not_fail_a_finished_job(launcher):
    script = f'[ "$PSD_TASK" != 3 ] && exec "{BUILD}/psd-worker" train'
    result = launcher.result("--set", "sync.min_workers=3", "--", "sh", "-c", script)
    assert result["state"] == "finished"


def test_a_worker_that_the_first_step_waits_for_fails_the_job(launcher):
    script = f'[ "$PSD_TASK" = 3 ] && exit 7; exec "{BUILD}/psd-worker" train'
    launcher.run("--", "sh", "-c", script, status=7)


@pytest.mark.parametrize("program", ["psd", "psd-worker"])
def test_a_killed_process_is_restarted_and_training_goes_on(launcher, program):
    launcher.restarts = True
    process = launcher.start_training(*STORED, "--set", "sync.on_worker_loss=wait")
    step = launcher.step()
    launcher.kill_one(program)
    wait_until(lambda: launcher.step() > step + 5000)
    subprocess.run([BUILD / "psctl", "-c", launcher.folder / "run/job.yaml", "stop"], check=True)
    out, err = launcher.finish(process, 0)
    assert "was ended by SIGKILL; restarting it" in err
    assert json.loads(out)["state"] == "stopped"


def test_a_killed_shard_without_state_fails_the_job(launcher):
    process = launcher.start_training()
    launcher.kill_one("psd")
    assert "without state.dir" in launcher.finish(process, 1)[1]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_a_signal_interrupts_the_job_after_a_checkpoint(launcher, number):
    process = launcher.start_training(*STORED)
    step = launcher.step()
    os.killpg(process.pid, number)
    result = json.loads(launcher.finish(process, 128 + number)[0])
    assert (result["state"], result["error"]) == ("interrupted", f"interrupted by {number.name}")

    process = launcher.start_training(*STORED)
    subprocess.run([BUILD / "psctl", "-c", launcher.folder / "run/job.yaml", "stop"], check=True)
    assert json.loads(launcher.finish(process, 0)[0])["resumed_from"] >= step


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_only_sigint_cuts_a_stop_short(launcher, number):
    script = ("trap 'touch stopping; until [ -e go ]; do sleep 0.01; done; touch done; exit' TERM;"
              "touch ready; sleep 1000 & wait")
    process = launcher.start("--set", "cluster.worker=1", "--", "sh", "-c", script,
                             file="counter.yaml")
    wait_until((launcher.folder / "ready").exists)
    process.terminate()
    wait_until((launcher.folder / "stopping").exists)
    process.send_signal(number)
    if number == signal.SIGTERM:
        (launcher.folder / "go").touch()
    assert "has not ended" not in launcher.finish(process, 128 + signal.SIGTERM)[1]
    assert (launcher.folder / "done").exists() == (number == signal.SIGTERM)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_a_killed_launcher(launcher, kill):
    process = launcher.start("--", "sh", "-c", "sleep 1000 & wait", file="counter.yaml")
    wait_until(lambda: list(launcher.processes().values()).count("sleep") == 2)
    kill(process.pid, signal.SIGKILL)
    launcher.finish(process, -signal.SIGKILL)


def test_a_second_launcher_in_a_run_dir_is_refused(launcher):
    first = launcher.start_training()
    second = launcher.start("--run-dir", "run")
    assert "another psd-launch" in second.communicate(timeout=DEADLINE_SECONDS)[1]
    assert second.returncode == 2 and launcher.step() > 0
    first.terminate()
    launcher.finish(first, 128 + signal.SIGTERM)


def test_on_a_terminal_log_lines_clear_the_progress_bar(launcher):
    launcher.env["TERM"] = "xterm"
    screen, terminal = pty.openpty()
    process = launcher.start(*ENDLESS, stderr=terminal)
    os.close(terminal)
    seen = b""
    while b"\033[K\r" not in seen or b"\r\033[Kpsd 0: " not in seen:  # A bar, and a line.
        assert select.select([screen], [], [], DEADLINE_SECONDS)[0], seen
        seen += os.read(screen, 4096)
    process.terminate()
    launcher.finish(process, 128 + signal.SIGTERM)
    os.close(screen)


def test_under_slurm_each_process_is_a_step_and_the_key_is_fresh(launcher):
    tools = launcher.folder / "slurm"
    tools.mkdir()
    (tools / "scontrol").write_text("#!/bin/sh\necho one; echo two\n")
    (tools / "srun").write_text(
        '#!/bin/sh\necho "$*" >>steps\nwhile [ "${1#--}" != "$1" ]; do shift; done\n'
        'case $1 in */psd) set -- "$@" --listen 127.0.0.1:0; esac\nexec "$@"\n')
    for tool in tools.iterdir():
        tool.chmod(0o755)
    launcher.env.update(PATH=f"{tools}:{launcher.env['PATH']}", SLURM_JOB_ID="1")

    assert launcher.result("--run-dir", "run")["state"] == "finished"
    steps = (launcher.folder / "steps").read_text()
    assert (steps.count("--nodelist=one"), steps.count("--nodelist=two")) == (3, 2)
    assert "psd-launch.key" in (launcher.folder / "run/job.yaml").read_text()


@pytest.mark.parametrize("program", ["psd", "psd-worker"])
def test_progress_wins_restarts_back(launcher, program):
    launcher.restarts = True
    process = launcher.start_training(*STORED, "--set", "cluster.worker=1",
                                      "--set", "state.every_steps=200")
    for _ in range(7):
        step = launcher.step()
        launcher.kill_one(program)
        wait_until(lambda: launcher.step() > step + 1000)
    process.terminate()
    assert launcher.finish(process, 128 + signal.SIGTERM)[1].count("restarting it") == 7


def test_a_crash_that_a_restart_hid_is_mentioned_at_the_end(launcher):
    launcher.restarts = True
    script = f'ulimit -c 0; mkdir once && kill -SEGV $$; exec "{BUILD}/psd-worker" train'
    err = launcher.run("--set", "cluster.worker=1", "--", "sh", "-c", script)[1]
    assert err.endswith("psd-launch: warning: worker 0 crashed once, with SIGSEGV\n")


def test_a_worker_killed_after_training_is_mentioned_at_the_end(launcher):
    script = f'"{BUILD}/psd-worker" train; until [ -s run/psd-result.json ]; do :; done; kill -9 $$'
    _, err = launcher.run("--run-dir", "run", "--set", "cluster.worker=1", "--", "sh", "-c", script)
    assert err.endswith("warning: the job succeeded, but worker 0 was ended by SIGKILL\n")


def test_a_signal_during_the_setup_leaves_no_folder(launcher):
    for microseconds in range(0, 20_000, 250):  # Not a wait: it moves the signal across the setup.
        process = launcher.start(*ENDLESS)
        time.sleep(microseconds / 1e6)
        process.terminate()
        process.communicate(timeout=DEADLINE_SECONDS)
    wait_until(lambda: not launcher.processes())
    assert not list((launcher.folder / "tmp").iterdir())


def test_a_bad_file_is_refused_in_the_words_of_psd(launcher):
    out, err = launcher.run("--json", file="nope.yaml", status=2)
    assert err == json.loads(out)["error"] + "\n" and err.startswith("psd: cannot open")


def test_fresh_is_advised_where_psd_advises_a_reset(launcher):
    assert "--fresh" not in launcher.run(*STORED)[1]
    assert "--fresh" in launcher.run(*STORED)[1].splitlines()[-1]
    assert "--fresh" in launcher.run(*STORED, "--set", "train.seed=2", status=4)[1].splitlines()[-1]


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_json_that_cannot_be_written_is_a_failure(launcher, redirection):
    process = launcher.start("--json", prefix=["sh", "-c", f'exec "$@" {redirection}', "sh"])
    assert "cannot write the result" in launcher.finish(process, 1)[1]


def test_closed_standard_descriptors_do_no_harm(launcher):
    process = launcher.start("--json", prefix=["sh", "-c", 'exec "$@" <&- 2>&-', "sh"])
    assert json.loads(launcher.finish(process, 0)[0])["state"] == "finished"


def test_a_hanging_disk_ends_the_launch_by_a_deadline(launcher):
    """A FIFO that nobody reads hangs whoever opens it: in the setup, and in mid-job."""
    launches = []
    for name in [".psd-launch.lock", "worker-1.log"]:
        run_dir = launcher.folder / f"hangs-at-{name}"
        run_dir.mkdir()
        os.mkfifo(run_dir / name)
        launches.append(launcher.start("--run-dir", run_dir, "--json", *ENDLESS,
                                       "--set", "cluster.worker=2", "--set", "timeouts.connect=5"))
    for process in launches:
        process.wait(DEADLINE_SECONDS)
    for process in launches:
        assert "has not answered for 5 s" in json.loads(launcher.finish(process, 3)[0])["error"]


def test_a_signal_that_was_ignored_stays_ignored(launcher):
    script = f"kill -HUP $PPID $$; {DONE}"
    process = launcher.start("--", "sh", "-c", script, file="counter.yaml", prefix=["nohup"])
    launcher.finish(process, 0)


def test_a_flood_of_output_arrives_whole_and_in_order(launcher):
    script = f"seq 300000; printf last; {DONE} >&2"
    out, _ = launcher.run("--run-dir", "run", "--", "sh", "-c", script, file="counter.yaml")
    for label in ["worker 0: ", "worker 1: "]:
        lines = [line[len(label):] for line in out.splitlines() if line.startswith(label)]
        assert lines == [*map(str, range(1, 300001)), "last"]
    assert "299999\n300000\n" in (launcher.folder / "run/worker-1.log").read_text()


def test_a_reader_that_has_stalled_does_not_hold_up_a_signal(launcher):
    reader, writer = os.pipe()
    process = launcher.start("--", "yes", file="counter.yaml", stdout=writer)
    wait_until(lambda: not select.select([], [writer], [], 0)[1])
    process.terminate()
    launcher.finish(process, 128 + signal.SIGTERM)
    os.close(reader)
    os.close(writer)


def test_the_job_shares_the_launchers_session_and_gets_its_limits(launcher):
    script = f"ulimit -Sn; cut -d' ' -f6 /proc/$$/stat; {DONE} >&2"
    process = launcher.start("--set", "cluster.worker=1", "--", "sh", "-c", script,
                             file="counter.yaml", prefix=["prlimit", "--nofile=200:"])
    assert launcher.finish(process, 0)[0] == f"worker 0: 200\nworker 0: {process.pid}\n"


@pytest.mark.parametrize("change, status", [(("", ""), 0), (("epochs:", "epoch:"), 2),
                                            (("tiny.safetensors", "/dev/null/model"), 2)])
def test_the_script_that_starts_a_cluster_by_hand(launcher, change, status):
    job = launcher.folder / "tiny.yaml"
    job.write_text(job.read_text().replace("[localhost:0]", "[localhost:0, localhost:0]")
                   .replace(*change))
    launcher.env["PATH"] = f"{BUILD}:{launcher.env['PATH']}"
    process = subprocess.Popen([ROOT / "scripts/start-cluster", job, "by hand"], env=launcher.env,
                               cwd=launcher.folder, stderr=subprocess.PIPE, text=True)
    err = launcher.finish(process, status)[1]
    assert (launcher.folder / "by hand/tiny.safetensors").exists() == (status == 0)
    assert status or "psd 1: joined the lead" in err
