# shellcheck shell=bash
# The guests' half of the IPoIB tests.

# shellcheck source=guest-tests/scripts/ulp/wait.sh
. wait.sh

port=5001
trace=/sys/kernel/debug/tracing/instances/ipoib
# The least, an odd length, and a full packet.
udp_sizes=(1 777 2016)

# Usage: set_mode MODE MTU
set_mode() {
    # Going down ends the connections, and forgets which neighbours take them.
    ip link set ib0 down
    echo "$1" >/sys/class/net/ib0/mode
    ip link set ib0 mtu "$2" up
    hcasim-wait-port
}

# Prints the sum of the named counters of the IP stack.
count() {
    nstat --ignore --noupdate --zeros "$@" | awk '!/^#/ { sum += $2 } END { print sum }'
}

# TCP would hide these by sending again.
checksum_errors() {
    count IpInHdrErrors TcpInCsumErrors UdpInCsumErrors
}

# Prints the digest of one connection's bytes.
receive_tcp() {
    busybox nc -l -p $port -e sh -c 'exec cat >/tmp/stream' &
    wait_until is_listening $port
    echo ready
    wait $!
    md5sum </tmp/stream
    rm /tmp/stream
    (($(checksum_errors) == 0))
}

# Sends random bytes, and prints their digest. Usage: send_tcp ADDRESS BYTES
send_tcp() {
    head --bytes="$2" /dev/urandom >/tmp/stream
    cat /tmp/stream >"/dev/tcp/$1/$port"
    md5sum </tmp/stream
    rm /tmp/stream
}

udp_has_counted() {
    (($(count UdpNoPorts) + $(checksum_errors) >= $1))
}

# The kernel checks a datagram's checksum before it counts it as one for a closed port.
expect_udp() {
    local goal=$(($(count UdpNoPorts) + ${#udp_sizes[@]}))
    echo ready
    wait_until udp_has_counted $goal
    (($(checksum_errors) == 0))
}

send_udp() {
    local size
    for size in "${udp_sizes[@]}"; do
        dd if=/dev/urandom bs="$size" count=1 status=none >"/dev/udp/$1/$port"
    done
}

# Records each packet as it is handed to the driver, and as the driver hands it up.
start_trace() {
    local event
    mkdir $trace
    echo 4096 >$trace/buffer_size_kb
    for event in net_dev_start_xmit napi_gro_receive_entry; do
        echo 'name == "ib0"' >$trace/events/net/$event/filter
        echo 1 >$trace/events/net/$event/enable
    done
}

# Prints the bytes that the card was to checksum, that it was to segment, and that it verified.
# ip_summed is 3 for CHECKSUM_PARTIAL, and 1 for CHECKSUM_UNNECESSARY.
end_trace() {
    awk '
        match($0, / len=[0-9]+/) { len = substr($0, RSTART + 5, RLENGTH - 5) }
        /net_dev_start_xmit.* ip_summed=3/ { checksummed += len }
        /net_dev_start_xmit.* gso_size=[1-9]/ { segmented += len }
        /napi_gro_receive_entry.* ip_summed=1/ { verified += len }
        END { printf "%d %d %d\n", checksummed, segmented, verified }
    ' $trace/trace
    rmdir $trace
}
