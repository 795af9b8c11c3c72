#!/bin/bash
# One job for each learning rate. Each has its own run directory, and so its own model and logs.
#   sbatch sweep.sbatch JOB.yaml
#   cat sweep/*.json
#SBATCH --job-name=psd-sweep
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --ntasks=3

rates=(0.0003 0.001 0.003 0.01)
rate=${rates[SLURM_ARRAY_TASK_ID]}
mkdir -p sweep
exec psd-launch -c "$1" --run-dir "sweep/$rate" --set "optimizer.learning_rate=$rate" --json \
    >"sweep/$rate.json"
