#!/usr/bin/env bash
# Reads "PID SIGNAL" (watch) and "PID" (forget) lines. Its input closes when its owner ends, however that
# happens; it then ends each watched process with its descendants, and removes the folder $1.
trap '' HUP INT TERM
watched=()
while read -r pid signal; do
  if [[ $signal ]]; then watched[pid]=$signal; else unset 'watched[pid]'; fi
done

doomed=()
stop_tree() {
  local child
  kill -STOP "$1" || return
  doomed+=("$1")
  for child in $(pgrep -P "$1"); do stop_tree "$child"; done
}

for pid in "${!watched[@]}"; do
  stop_tree "$pid" && kill "-${watched[pid]}" "$pid"
done
if ((${#doomed[@]})); then
  kill -CONT "${doomed[@]}"
  sleep 1
  kill -KILL "${doomed[@]}"
fi
rm -rf "$1"
