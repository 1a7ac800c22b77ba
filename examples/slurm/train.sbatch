#!/bin/bash
# Data-parallel training on several nodes, with one rank for each GPU. The arguments go to
# `nmtkit train`; the data and the run folder must be on a disk that all nodes see:
#
#     sbatch train.sbatch data-bin --arch transformer-base --max-update 100000
#
# On one node without a GPU, put --nodes=1 --gpus-per-node=0 before the script's name.
#
# The run saves when it is cancelled, preempted or two minutes from its time limit. Submit the same
# line again, with any number of nodes, and it goes on. To queue that in advance, add
# --dependency=singleton. A plain `scancel` leaves a save only the cluster's KillWait, usually 30 s;
# `scancel --signal=TERM JOB` lets it finish.

#SBATCH --job-name=nmtkit-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
# Jobs that share a node must not share a port.
port=$((20000 + SLURM_JOB_ID % 10000))

# One rank for each GPU. Without any, one rank uses all of the job's cores on its node.
ranks=1
[ -z "${CUDA_VISIBLE_DEVICES:-}" ] || ranks=auto

# torchrun would kill a save 30 s after the signal. Slurm alone should decide when time is up.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=3600

exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="${RANKS_PER_NODE:-$ranks}" \
    --rdzv-backend=c10d --rdzv-endpoint="$first_node:$port" --rdzv-id="$SLURM_JOB_ID" \
    -m nmtkit train "$@"
