# shellcheck shell=bash
# Runs its arguments, a sender, and pulls the cable at $port of the switch $left in mid-transfer.

declare left port
counter=/sys/class/infiniband/mlx4_0/ports/1/counters/port_xmit_data

discards() {
    perfquery "$left" "$port" | grep PortXmitDiscards
}

read -r start <"$counter"
"$@" &
sender=$!
# The counter is in words: 4 MiB.
until read -r now <"$counter" && ((now - start > 1 << 20)); do
    kill -0 "$sender"
done
# However slowly this script runs, the transfer must not end before the cable is out.
kill -STOP "$sender"

if opensm=$(pidof opensm); then
    # OpenSM is held back until packets have been lost, so that they have to be sent again.
    before=$(discards)
    kill -STOP "$opensm"
    hcasim-ctl link down "left:$port"
    kill -CONT "$sender"
    while [[ $(discards) == "$before" ]]; do
        kill -0 "$sender"
    done
    kill -CONT "$opensm"
else
    hcasim-ctl link down "left:$port"
    kill -CONT "$sender"
fi
wait "$sender"
