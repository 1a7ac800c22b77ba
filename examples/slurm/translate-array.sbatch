#!/bin/bash
# One corpus as an array of independent CPU jobs. Further arguments go to `nmtkit translate`:
#
#     sbatch translate-array.sbatch big.en big.de -m checkpoints
#     cat big.de.[0-9][0-9][0-9][0-9] > big.de     # Once all have ended.
#
# Submitting it again skips the finished parts and resumes the others. After training the model
# further, remove the parts first.

#SBATCH --job-name=nmtkit-translate
#SBATCH --array=0-19
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

# Set SHARDS to the size of the whole array when you submit only some of its jobs again.
shards=${SHARDS:-$SLURM_ARRAY_TASK_COUNT}
input=$1
output=$2
part=$(printf '%s.%04d' "$output" "$SLURM_ARRAY_TASK_ID")
shift 2

# Parts of another array size, or made with other flags, must not be taken for this job's.
job="$input in $shards parts, with flags: $*"
[ -e "$output.job" ] || { echo "$job" > "$part.job" && mv "$part.job" "$output.job"; }
if [ "$(cat "$output.job")" != "$job" ]; then
    echo "$output.* are from $(cat "$output.job"). Remove them, or name another output." >&2
    exit 1
fi

[ "$part" -nt "$input" ] || exec nmtkit translate -i "$input" -o "$part" \
    --num-shards "$shards" --shard-id "$SLURM_ARRAY_TASK_ID" "$@"
