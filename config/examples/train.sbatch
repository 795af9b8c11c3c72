#!/bin/sh
# One job over the whole allocation, which goes on from its last checkpoint if it is requeued.
#   sbatch train.sbatch JOB.yaml
#SBATCH --job-name=psd
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --requeue

run=runs/$SLURM_JOB_ID
exec psd-launch -c "$1" --run-dir "$run" --set "state.dir=$run/state" \
    --set "cluster.worker=$SLURM_NTASKS"
