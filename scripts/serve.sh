#!/usr/bin/env bash
# Start a student, a teacher or both with SGLang, wait until they are healthy, and stop only those.
#
#   serve.sh --student Qwen/Qwen3-1.7B --student-gpus 0 --teacher Qwen/Qwen3-8B --teacher-gpus 1,2 [-- COMMAND]
#
# With a COMMAND, it runs with STUDENT_URL and TEACHER_URL set, and the servers end with it.
# Without one, they run until Ctrl-C. For ROLE, write student or teacher:
#
#   --ROLE MODEL          a Hugging Face name or a folder
#   --ROLE-gpus LIST      default 0 for the student, 1 for the teacher; several give tensor parallelism
#   --ROLE-port PORT      default 30000 and 30001
#   --ROLE-options TEXT   more options for SGLang, split at spaces
#   --host ADDRESS        default 127.0.0.1. With any other, whoever can reach it can use the servers
#   --logs FOLDER         default logs
#   --wait SECONDS        for the servers to start; default 1800
#
# SGLANG_LAUNCH replaces "python -m sglang.launch_server", as for an SGLang in another environment.
set -euo pipefail

say() { echo "serve.sh: $*" >&2; }
refuse() { say "$*"; exit 2; }

declare -A option=([student-gpus]=0 [student-port]=30000 [teacher-gpus]=1 [teacher-port]=30001
  [host]=127.0.0.1 [logs]=logs [wait]=1800)
while (($#)); do
  case $1 in
    -h | --help) sed -n '2,/^set /s/^# \{0,1\}//p' "$0"; exit ;;
    --) shift; break ;;
    --student | --teacher | --student-gpus | --teacher-gpus | --student-port | --teacher-port | \
      --student-options | --teacher-options | --host | --logs | --wait)
      (($# > 1)) || refuse "$1 needs a value."
      option[${1#--}]=$2
      shift 2 ;;
    *) refuse "There is no option $1. See --help." ;;
  esac
done
for name in student-port teacher-port wait; do
  [[ ${option[$name]} =~ ^[1-9][0-9]*$ ]] || refuse "--$name must be a whole number, not ${option[$name]}."
done
command -v curl >/dev/null || refuse "Install curl, which checks the servers' health."

reach=${option[host]}
[[ $reach != 0.0.0.0 ]] || reach=127.0.0.1
roles=()
for role in student teacher; do
  [[ -n ${option[$role]-} ]] || continue
  roles+=("$role")
  # Another's server would answer the health check in our place.
  if (: <"/dev/tcp/$reach/${option[$role-port]}") 2>/dev/null; then
    refuse "Port ${option[$role-port]} is in use. Choose another with --$role-port."
  fi
done
((${#roles[@]})) || refuse "Name a model with --student or --teacher. See --help."
if ((${#roles[@]} == 2)) && [[ ${option[student-port]} == "${option[teacher-port]}" ]]; then
  refuse "Give the student and the teacher a port each."
fi

declare -A started=()
scratch=$(mktemp -d)

# In a process group of its own, so that its workers can be stopped with it.
begin_group() {
  set -m
  "${@:2}" </dev/null &
  started[$1]=$!
  set +m
}

end_group() {
  kill -TERM -- "-$1" 2>/dev/null || return 0
  for _ in {1..150}; do
    kill -0 "$1" 2>/dev/null || break
    sleep 0.2
  done
  kill -KILL -- "-$1" 2>/dev/null || true
}

stop() {
  trap '' INT TERM HUP
  for name in command student teacher; do # the command first, so that it can save its work
    [[ -z ${started[$name]-} ]] || end_group "${started[$name]}" 2>/dev/null
  done
  rm -r "$scratch"
}
trap stop EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

log_of() { echo "${option[logs]}/$1-${option[$1-port]}.log"; }

give_up() {
  say "The $1 $2. The end of $(log_of "$1"):"
  tail -n 20 "$(log_of "$1")" >&2
  exit 1
}

check_alive() {
  for role in "${roles[@]}"; do
    kill -0 "${started[$role]}" 2>/dev/null || give_up "$role" "has ended"
  done
}

mkdir -p "${option[logs]}"
read -ra launch <<<"${SGLANG_LAUNCH:-python -m sglang.launch_server}"
for role in "${roles[@]}"; do
  IFS=, read -ra gpus <<<"${option[$role-gpus]}"
  read -ra more <<<"${option[$role-options]-}"
  # torch's rendezvous would listen on every interface, whatever --host says.
  begin_group "$role" env CUDA_VISIBLE_DEVICES="${option[$role-gpus]}" \
    SGLANG_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo NCCL_SOCKET_IFNAME=lo \
    SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE="file://$scratch/$role" \
    "${launch[@]}" --model-path "${option[$role]}" --host "${option[host]}" --port "${option[$role-port]}" \
    --tp-size "${#gpus[@]}" "${more[@]}" >"$(log_of "$role")" 2>&1
  say "Starting the $role, ${option[$role]}. Its log is $(log_of "$role")."
done

deadline=$((SECONDS + option[wait]))
for waited in "${roles[@]}"; do
  url=http://$reach:${option[$waited-port]}
  until curl --silent --fail --noproxy '*' --max-time 30 --output /dev/null "$url/health"; do
    check_alive
    ((SECONDS < deadline)) || give_up "$waited" "was not healthy after ${option[wait]} s"
    sleep 0.5
  done
  export "${waited^^}_URL=$url"
  say "The $waited is ready at $url"
done

if (($#)); then
  begin_group command "$@"
  wait "${started[command]}"
else
  say "Ctrl-C stops the servers."
  wait -n || true
  check_alive
fi
