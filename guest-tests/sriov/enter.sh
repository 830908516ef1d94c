#!/bin/bash
# Runs the script on standard input on function $1 of this guest, where 0 is the node's own.
# It sets $DEVICE to the RDMA device, $UMAD to its port's, and $GID to the index of the GID to use.
# A VF beside the PF gets address $2 in a network namespace, so that IP goes through the card too.
set -euo pipefail

function=$(echo /sys/bus/pci/drivers/mlx4_core/*:00.0)
[[ -e $function ]] || function=$(echo /sys/bus/pci/drivers/mlx4_core/*.0)
enter=()

if (($1 > 0)); then
    function+=/virtfn$(($1 - 1))
    [[ -e /run/netns/vf$1 ]] || ip netns add "vf$1"
    enter=(nsenter "--net=/run/netns/vf$1")
    for path in "$function"/net/*; do
        if [[ $(<"$path/dev_port") == 0 ]]; then
            interface=${path##*/}
            ip link set "$interface" netns "vf$1"
            "${enter[@]}" ip -batch - <<<"address add $2/16 dev $interface
                link set lo up
                link set $interface up"
            until [[ $("${enter[@]}" ip link show "$interface") == *LOWER_UP* ]]; do sleep 0.1; done
        fi
    done
fi

card=$(echo "$function"/infiniband/*)
umad=$(dirname "$(grep -lx 1 "$function"/infiniband_mad/umad*/port)")
export DEVICE=${card##*/} GID=0 UMAD=/dev/infiniband/${umad##*/}
if [[ $(<"$card/ports/1/link_layer") == Ethernet ]]; then
    until path=$(grep -ls :ffff:0a14: "$card"/ports/1/gids/? | head -1 || true) && [[ $path ]]; do
        sleep 0.1
    done
    GID=${path##*/}
fi
exec "${enter[@]}" bash -e -o pipefail -c "$(cat)"
