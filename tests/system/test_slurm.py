"""psd-launch and the sbatch examples, for an ordinary user of a real Slurm with two nodes."""

import json
import re

import pytest

from machine import EXAMPLES, HOME, NODES, USER, last_json

TINY = f"{EXAMPLES}/tiny.yaml"
SLURM_CONF = """
ClusterName=test
SlurmctldHost=one
SlurmUser=root
StateSaveLocation=/run/slurm-state
SlurmdSpoolDir=/run/slurmd-%n
SlurmdPidFile=/run/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
AuthInfo=cred_expire=5
NodeName=one,two CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def machine(boot):
    machine = boot()
    machine.install_downloads("slurm", "slurmctld")
    machine.install_psd()
    machine.add_nodes()
    machine.write("/etc/slurm/slurm.conf", SLURM_CONF)
    # slurmd insists on a cgroup plugin. This one touches nothing until it is used.
    machine.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    machine.run("install -d -o munge /run/munge; runuser -u munge -- munged")
    machine.start("exec slurmctld -D", node="one").wait_log("Running as primary")
    for node in NODES:
        machine.start("exec slurmd -D", node=node).wait_log("slurmd started")
    machine.job.wait_until(lambda: submit(machine, "sinfo -h -o '%D %T' || true") == "2 idle")
    return machine


@pytest.fixture(autouse=True)
def cancelling_leaves_no_process(machine):
    yield
    submit(machine, f"scancel --user {USER}")
    wait_idle(machine)


def submit(machine, script, **options):
    return machine.run(script, user=USER, node="one", **options)


def start_endless(machine, run_dir):
    """Submits a job and waits until it trains. Returns the job's number."""
    number = submit(
        machine, f"sbatch --parsable -N2 -n4 --wrap 'exec psd-launch -c {TINY} --run-dir {run_dir} "
        f"--set train.epochs=1000000000 --set state.dir={run_dir}/state'")
    wait_training(machine, f"{run_dir}/job.yaml")
    return number


def wait_training(machine, job_file):
    def training():
        status = json.loads(submit(machine, f"psctl -c {job_file} status --json"))
        return status["state"] == "training" and status["step"] > 0 and status
    machine.job.wait_until(machine.path(f"{HOME}/{job_file}").exists, job_file)
    return machine.job.wait_until(training, "training")


def wait_idle(machine):
    machine.job.wait_until(lambda: not submit(machine, "squeue -h"), "an empty queue")
    machine.job.wait_until(lambda: not machine.run("grep -lx -e psd -e psd-worker /proc/*/comm "
                                                   "|| true"), "every process to end")


def test_an_allocation_spreads_the_job_and_changes_no_weight(machine):
    result = last_json(submit(machine, f"salloc -N2 -n4 psd-launch -c {TINY} --run-dir spread "
                                       "--ps localhost:0,localhost:0 --json"))
    assert result["weights_digest"] == machine.plain_digest(TINY)
    assert submit(machine, "stat -c %a spread/psd-launch.key") == "600"


def test_the_steps_lie_on_both_nodes_and_a_killed_one_returns(machine):
    number = start_endless(machine, "steps")
    steps = submit(machine, "squeue --steps -h -o '%j %N %i'")
    places = {name: (node, step) for name, node, step in map(str.split, steps.splitlines())}
    assert [places[f"worker-{task}"][0] for task in range(4)] == ["one", "two", "one", "two"]

    log = machine.path(f"{HOME}/slurm-{number}.out")
    for name in ["worker-1", "psd-0"]:
        submit(machine, f"scancel --signal KILL {places[name][1]}")
        machine.job.wait_until(lambda: f"{name.replace('-', ' ')} was ended" in log.read_text())
    machine.job.wait_until(lambda: "resuming from the checkpoint" in log.read_text())
    wait_training(machine, "steps/job.yaml")


@pytest.mark.parametrize("signal", ["INT", "TERM"])
def test_an_interrupted_launcher_lets_the_lead_take_a_checkpoint(machine, signal):
    number = start_endless(machine, signal)
    step = wait_training(machine, f"{signal}/job.yaml")["step"]
    submit(machine, f"scancel --batch --signal {signal} {number}")
    wait_idle(machine)
    assert "killing what has not ended" not in submit(machine, f"cat slurm-{number}.out")
    saved = re.findall(r"step-(\d+)", submit(machine, f"ls {signal}/state"))
    assert max(map(int, saved)) >= step


def test_a_failed_job_fails_the_allocation(machine):
    out = submit(machine, f"salloc -N2 -n4 psd-launch -c {TINY} --run-dir failed --json "
                 "--set optimizer.name=sgd --set optimizer.learning_rate=1e20", status=1)
    assert last_json(out)["state"] == "failed"


def test_the_training_example_resumes_when_requeued(machine):
    submit(machine, f"cp {EXAMPLES}/tiny.csv .; sed 's/epochs: .*/epochs: 1000000000/' {TINY} "
                    ">endless.yaml")
    number = submit(machine, f"sbatch --parsable {EXAMPLES}/train.sbatch endless.yaml")
    job_file = f"runs/{number}/job.yaml"
    step = wait_training(machine, job_file)["step"]
    submit(machine, f"psctl -c {job_file} save; scontrol requeue {number}")
    machine.job.wait_until(lambda: submit(machine, f"squeue -h -o %T -j {number}") == "PENDING")
    # Slurm refuses to start a job in the very second in which it was killed.
    submit(machine, f"rm {job_file}; scontrol update JobId={number} StartTime=now+1")
    wait_training(machine, job_file)
    submit(machine, f"psctl -c {job_file} stop")
    wait_idle(machine)
    result = json.loads(submit(machine, f"cat runs/{number}/psd-result.json"))
    assert result["state"] == "stopped" and result["resumed_from"] >= step
    assert "JobState=COMPLETED" in submit(machine, f"scontrol show job {number}")


def test_the_sweep_example_trains_a_model_for_each_rate(machine):
    submit(machine, f"sbatch --wait {EXAMPLES}/sweep.sbatch {TINY}")
    for rate in ["0.0003", "0.001", "0.003", "0.01"]:
        result = json.loads(submit(machine, f"cat sweep/{rate}.json"))
        assert result["weights_digest"] == machine.plain_digest(
            TINY, f"--set optimizer.learning_rate={rate}")
