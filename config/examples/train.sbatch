#!/bin/sh
# One job over the whole allocation, which goes on from its last checkpoint if it is requeued.
#   sbatch train.sbatch JOB.yaml
#SBATCH --job-name=psd
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --requeue

run=runs/$SLURM_JOB_ID
# Some versions of Slurm set SLURM_NTASKS only if --ntasks was given.
workers=${SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * ${SLURM_NTASKS_PER_NODE:-1}))}
exec psd-launch -c "$1" --run-dir "$run" --set "state.dir=$run/state" \
    --set "cluster.worker=$workers"
