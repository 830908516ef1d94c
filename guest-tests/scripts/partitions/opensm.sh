#!/bin/bash
# Starts OpenSM with the partitions of fixtures/scenarios/three-partitions.toml, and returns when
# the subnet is up. Usage: opensm.sh GUID0 GUID1 GUID2 full|both [OPTION…]
set -euo pipefail

cat >/run/partitions.conf <<END
Default=0x7fff, ipoib: ALL=$4;
one=0x0001, ipoib: $1=$4, $2=limited, $3=limited;
two=0x0002, ipoib: $1=both, $2=both;
three=0x0003, ipoib: $2=$4, $3=$4;
END

: >/run/opensm.log
# The default of 200 ms for an answer is too little on a busy host. -d2 flushes the log.
opensm --guid "$1" --allow_both_pkeys --Pconfig /run/partitions.conf \
    --timeout 2000 -d2 --log_file /run/opensm.log "${@:5}" >/dev/null &
echo $! >/run/opensm.pid
until grep --quiet 'SUBNET UP' /run/opensm.log; do
    kill -0 $!
    sleep 0.2
done
