#!/bin/bash
# One corpus over several nodes, with one rank for each GPU, into one ordered file. The arguments go
# to `nmtkit translate`; the files must be on a disk that all nodes see:
#
#     sbatch translate.sbatch -m checkpoints -i big.en -o big.de
#
# If it is cancelled or runs out of time, submit the same line again, with any number of nodes.
# On one node without a GPU, put --nodes=1 --gpus-per-node=0 before the script's name.

#SBATCH --job-name=nmtkit-translate
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# One rank for each GPU. Without any, one rank uses all of the job's cores on its node.
ranks=1
[ -z "${CUDA_VISIBLE_DEVICES:-}" ] || ranks=auto

exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
    torchrun --nnodes="$SLURM_NNODES" --nproc-per-node="${RANKS_PER_NODE:-$ranks}" \
    --rdzv-backend=c10d --rdzv-endpoint="$first_node:$((20000 + SLURM_JOB_ID % 10000))" \
    --rdzv-id="$SLURM_JOB_ID" -m nmtkit translate "$@"
