#!/bin/bash
# A cluster's command: runs the scripts job0, job1… as the host puts them in this node's directory.

dir=node$HCASIM_NODE

# Runs a command, and tells the host once it listens on the port that the verbs tools use.
as_server() {
    "$@" &
    while kill -0 $! 2>/dev/null && [[ ! $(ss --no-header --listening --tcp sport = 18515) ]]; do
        sleep 0.1
    done
    : >"$0.listening"
    wait $!
}
export -f as_server

run() {
    bash -e -o pipefail "$1" >"$1.output" 2>&1 9>&-
    echo $? >"$1.status"
    echo >&9
}

# Those with an output ran before a reboot.
next=0
while [[ -e $dir/job$next.output ]]; do
    next=$((next + 1))
done

mkfifo /run/job-ends
exec 9<>/run/job-ends
: >"$dir/boot$HCASIM_BOOT"
# One job's end is soon followed by the next, so polling is quick for a second after it. At other
# times it would only take the CPU from the jobs.
quick_polls=0
until [[ -e stop ]]; do
    while [[ -e $dir/job$next ]]; do
        run "$dir/job$next" &
        next=$((next + 1)) quick_polls=0
    done
    pause=0.2
    ((quick_polls-- <= 0)) || pause=0.02
    if read -r -t $pause -u 9; then
        quick_polls=50
    fi
done
