#!/bin/bash
# Prints how many packets this node's card, and the switch port in front of it, have refused for
# their P_Key. The switch's counters are 8 bits wide, so reading clears them.
set -euo pipefail

field() {
    sed -n "s/^$1:\.*//p"
}

switch=$(smpquery -t 60000 -D portinfo 0,1 0 | field Lid)
port=$(smpquery -t 60000 -D nodeinfo 0,1 | field LocalPort)
counters=$(perfquery -t 60000 --reset_after_read "$switch" "$port")
card=$(smpquery -t 60000 -D portinfo 0 1 | field PkeyViolations)
echo "$1 $card $(field PortXmitConstraintErrors <<<"$counters") $(field PortRcvConstraintErrors <<<"$counters")"
