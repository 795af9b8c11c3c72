#!/bin/sh
# One shard and WORKERS workers in one mpirun. The shards take the first ranks, and each process
# works its task out from its rank. RUN_DIR must be a folder that every host sees.
#   mpirun.sh JOB.yaml RUN_DIR WORKERS
set -eu
file=$1 run=$2 workers=$3
PATH=$PATH:/usr/local/sbin:/usr/sbin

mkdir -p "$run"
[ -e "$run/job.key" ] || psctl keygen "$run/job.key"
set -- -c "$file" --run-dir "$run" --ps 0.0.0.0:0 --set "cluster.worker=$workers" \
    --set "security.key_file=$run/job.key"
exec mpirun --bind-to none -np 1 psd "$@" : -np "$workers" psd-worker train "$@"
