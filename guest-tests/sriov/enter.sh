#!/bin/bash
# Runs the script on standard input on function $1 of this guest, where 0 is the node's own.
# It sets $DEVICE to the RDMA device, $UMAD to its port's, and $GID to the index of the GID to use.
# A VF beside the PF gets address $2, in a way that makes its IP traffic go through the card too.
set -euo pipefail

driver=/sys/bus/pci/drivers/${HCASIM_DEVICE%_0}_core
function=$(echo "$driver"/*:00.0)
[[ -e $function ]] || function=$(echo "$driver"/*.0)
(($1 == 0)) || function+=/virtfn$(($1 - 1))
card=$(echo "$function"/infiniband/*)
link=$(<"$card/ports/1/link_layer")
enter=()

if (($1 > 0)); then
    # mlx4_ib makes no GIDs for an interface in another namespace.
    if [[ $link == InfiniBand || $HCASIM_DEVICE == mlx5_0 ]]; then
        [[ -e /run/netns/vf$1 ]] || ip netns add "vf$1"
        enter=(nsenter "--net=/run/netns/vf$1")
    fi
    for path in "$function"/net/*; do
        [[ -e $path && $(<"$path/dev_port") == 0 ]] || continue
        interface=${path##*/}
        if ((${#enter[@]})); then
            ip link set "$interface" netns "vf$1"
            "${enter[@]}" ip -batch - <<<"address add $2/16 dev $interface
                link set lo up
                link set $interface up"
        elif [[ ! $(ip address show to "$2") ]]; then
            ip -batch - <<<"address add $2/32 dev $interface
                link set $interface up
                route add 10.20.0.0/16 dev $interface table $1
                rule add from $2 table $1"
        fi
        until [[ $("${enter[@]}" ip link show "$interface") == *LOWER_UP* ]]; do sleep 0.1; done
    done
fi

umad=$(dirname "$(grep -lx 1 "$function"/infiniband_mad/umad*/port)")
export DEVICE=${card##*/} GID=0 UMAD=/dev/infiniband/${umad##*/}
if [[ $link == Ethernet ]]; then
    until path=$(grep -ls :ffff:0a14: "$card"/ports/1/gids/? | head -1 || true) && [[ $path ]]; do
        sleep 0.1
    done
    GID=${path##*/}
fi
exec "${enter[@]}" bash -e -o pipefail -c "$(cat)"
