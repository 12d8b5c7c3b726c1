#!/usr/bin/env bash
# Serve each checkpoint in turn as the student, score it, and finish with `tokenwin compare`.
#
#   sweep.sh [--output FOLDER] [--gpus LIST] [--port PORT] [--sglang-options TEXT] CHECKPOINT... -- OPTIONS
#
# OPTIONS go to `tokenwin score`: the teachers, contexts, data set and so on. FOLDER, by default sweep, gets a run
# for each checkpoint and compare.html. The same command goes on after an interruption.
set -euo pipefail

say() { echo "sweep.sh: $*" >&2; }
refuse() { say "$*"; exit 2; }

declare -A option=([output]=sweep [gpus]=0 [port]=30000 [sglang-options]="")
checkpoints=()
while (($#)); do
  case $1 in
    -h | --help) sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; exit ;;
    --) shift; break ;;
    --output | --gpus | --port | --sglang-options)
      (($# > 1)) || refuse "$1 needs a value."
      option[${1#--}]=$2
      shift 2 ;;
    -*) refuse "There is no option $1. Those of tokenwin score go after --." ;;
    *) checkpoints+=("$1"); shift ;;
  esac
done
((${#checkpoints[@]} > 1)) || refuse "Name two or more checkpoints. See --help."
command -v tokenwin >/dev/null || refuse "tokenwin is not on PATH. Activate its environment."

# The last part of a path that holds a number: global_step_100 in global_step_100/actor/huggingface.
name_of() {
  if [[ /$1 =~ .*/([^/]*[0-9][^/]*) ]]; then echo "${BASH_REMATCH[1]}"; else basename -- "$1"; fi
}

declare -A named=()
runs=()
for checkpoint in "${checkpoints[@]}"; do
  name=$(name_of "$checkpoint")
  [[ -z ${named[$name]-} ]] || refuse "${named[$name]} and $checkpoint would both be $name. Sweep them apart."
  named[$name]=$checkpoint
  runs+=("${option[output]}/$name.parquet")
done

# serve.sh runs in the background, as only then does a signal reach this script's trap at once.
trap 'kill $(jobs -p) 2>/dev/null; wait; exit 130' INT TERM HUP
worst=0
for i in "${!checkpoints[@]}"; do
  say "Checkpoint $((i + 1)) of ${#checkpoints[@]}: ${checkpoints[i]}"
  "$(dirname "$0")/serve.sh" --student "${checkpoints[i]}" --student-gpus "${option[gpus]}" \
    --student-port "${option[port]}" --student-options "${option[sglang-options]}" --logs "${option[output]}/logs" \
    -- tokenwin score --student "127.0.0.1:${option[port]}" --output "${runs[i]}" "$@" &
  status=0
  wait "$!" || status=$?
  ((status == 0 || status == 3)) || exit "$status" # 3 is a run with gaps, which still compares
  ((status == 0)) || worst=3
done
tokenwin compare "${runs[@]}" --output "${option[output]}/compare.html"
exit "$worst"
