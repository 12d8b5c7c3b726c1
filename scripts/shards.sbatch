#!/usr/bin/env bash
#SBATCH --job-name=tokenwin
#SBATCH --array=0-7
#SBATCH --gres=gpu:2
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#
# A Slurm job array: each task serves both models on its own GPUs and scores one shard into the folder shards.
#
#   sbatch scripts/shards.sbatch STUDENT TEACHER --dataset math500.jsonl --context answer_only
#   tokenwin plot shards
#
# Further arguments go to `tokenwin score`. The student takes a task's first GPU, and the teacher the rest.
# Submit from the clone, or set SCRIPTS to this folder. A task that is requeued goes on where it stopped.
set -euo pipefail

shards=${SHARDS:-8} # change it with --array. Not the array's size, so that --array=3 redoes one shard
if (($# < 2)) || [[ ${CUDA_VISIBLE_DEVICES-} != *,* ]]; then
  echo "Give the student and the teacher as arguments, and each task two GPUs or more." >&2
  exit 2
fi
port=$((20000 + SLURM_JOB_ID % 5000 * 2)) # tasks may share a node

exec "${SCRIPTS:-$SLURM_SUBMIT_DIR/scripts}/serve.sh" --logs "logs/$SLURM_JOB_ID" \
  --student "$1" --student-gpus "${CUDA_VISIBLE_DEVICES%%,*}" --student-port "$port" \
  --teacher "$2" --teacher-gpus "${CUDA_VISIBLE_DEVICES#*,}" --teacher-port "$((port + 1))" \
  -- tokenwin score --student "127.0.0.1:$port" --teacher "127.0.0.1:$((port + 1))" \
  --shard "$SLURM_ARRAY_TASK_ID/$shards" --output shards "${@:3}"
