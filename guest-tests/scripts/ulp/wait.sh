# shellcheck shell=bash

# Runs a command until it succeeds. The host gives up on a job that hangs.
wait_until() {
    until "$@"; do
        sleep 0.2
    done
}

# Usage: is_listening TCP_PORT
is_listening() {
    [[ $(ss --no-header --listening --tcp sport = "$1") ]]
}
