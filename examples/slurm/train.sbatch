#!/bin/bash
# Data-parallel training on several nodes, with one rank for each GPU. The arguments go to
# `nmtkit train`; the data and the run folder must be on a disk that all nodes see:
#
#     sbatch train.sbatch data-bin --arch transformer-base --max-update 100000
#
# The run saves when it is cancelled, preempted or near its time limit. Submit the same line again,
# with any number of nodes, and it goes on. To queue that in advance, add --dependency=singleton.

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

# `auto` starts a rank for each GPU. On nodes without one, set RANKS_PER_NODE=1: it uses all cores.
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="${RANKS_PER_NODE:-auto}" \
    --rdzv-backend=c10d --rdzv-endpoint="$first_node:$port" --rdzv-id="$SLURM_JOB_ID" \
    -m nmtkit train "$@"
