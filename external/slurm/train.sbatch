#!/usr/bin/env bash
# Starts Ray on a job's nodes and trains on all of them. Submit it from a shared folder, with RAGEN's venv active:
#   sbatch --nodes=2 --gpus-per-node=8 --time=24:00:00 external/slurm/train.sbatch --config-name NAME [key=value ...]
# A job that loses a node or nears its time limit goes back into the queue, and resumes.
#SBATCH --job-name=ragen
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300
set -euo pipefail

for program in ray ragen; do
    command -v $program >/dev/null || { echo "error: no $program. Activate RAGEN's venv before sbatch." >&2; exit 1; }
done

# Others can reach these nodes' ports, so the cluster has a token of its own.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp}/ragen-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
unset RAY_ADDRESS
gpus=${SLURM_GPUS_ON_NODE:-0}

daemons=()
trap 'kill "${daemons[@]}" 2>/dev/null || true; wait' EXIT

# This script runs on the job's first node, which is the head and a worker too.
ray start --block --head --port=0 --include-dashboard=false --num-gpus="$gpus" >/dev/null &
daemons+=($!)
until [[ -s $RAY_TMPDIR/ray/ray_current_cluster ]]; do
    kill -0 "${daemons[0]}" 2>/dev/null || { echo "error: Ray's head did not start. See $RAY_TMPDIR." >&2; exit 1; }
    sleep 1
done
address=$(<"$RAY_TMPDIR/ray/ray_current_cluster")

if ((others = SLURM_JOB_NUM_NODES - 1)); then
    srun --nodes=$others --ntasks=$others --exclude="$SLURMD_NODENAME" --cpu-bind=none \
        ray start --block --address="$address" --num-gpus="$gpus" >/dev/null &
    daemons+=($!)
fi

# The job's id outlives a requeue, so the run finds its folder again. Later keys override these.
ragen train trainer.experiment_name="slurm-$SLURM_JOB_ID" trainer.ray_address="$address" \
    trainer.nnodes="$SLURM_JOB_NUM_NODES" trainer.n_gpus_per_node=$((gpus ? gpus : 1)) \
    trainer.cluster_timeout_s=300 "$@" &
driver=$!

# Only the driver is told to stop: it needs the workers to save its last step.
out_of_time=false
trap 'out_of_time=true; kill -TERM $driver' USR1
status=0
wait $driver || status=$?
if $out_of_time; then
    status=0
    wait $driver || status=$?
    ((status == 0)) || scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
