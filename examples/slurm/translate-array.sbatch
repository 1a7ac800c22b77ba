#!/bin/bash
# One corpus as an array of independent CPU jobs. Further arguments go to `nmtkit translate`:
#
#     sbatch translate-array.sbatch big.en big.de -m checkpoints
#     cat big.de.[0-9][0-9][0-9][0-9] > big.de     # Once all have ended.
#
# Submitting it again skips the finished parts and resumes the others.

#SBATCH --job-name=nmtkit-translate
#SBATCH --array=0-19
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue

set -euo pipefail

# Set SHARDS to the size of the whole array when you submit only some of its jobs again.
shards=${SHARDS:-$SLURM_ARRAY_TASK_COUNT}
input=$1
part=$(printf '%s.%04d' "$2" "$SLURM_ARRAY_TASK_ID")
shift 2

[ "$part" -nt "$input" ] || exec nmtkit translate -i "$input" -o "$part" \
    --num-shards "$shards" --shard-id "$SLURM_ARRAY_TASK_ID" "$@"
