#!/bin/bash
# A cluster's command: runs each script that the host puts in this node's directory.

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
    bash -e -o pipefail "$1" >"$1.output" 2>&1
    echo $? >"$1.status"
}

: >"$dir/boot$HCASIM_BOOT"
mkfifo /run/never
until [[ -e stop ]]; do
    for job in "$dir"/queue/*; do
        if [[ -e $job ]]; then
            mv "$job" "$dir/"
            run "$dir/${job##*/}" &
        fi
    done
    # A sleep that starts no process, and so takes little from the jobs.
    read -r -t 0.2 <>/run/never || true
done
