# shellcheck shell=bash
# NFS version 4.2 over RDMA.

# shellcheck source=guest-tests/scripts/ulp/storage.sh
. storage.sh

port=20049

# The kernel refuses every client until mountd does. Usage: answers_kernel PID
answers_kernel() {
    [[ $(find "/proc/$1/fd" -lname '*/nfsd.fh/channel') ]]
}

serve() {
    modprobe --all nfsd rpcrdma
    mount -t nfsd nfsd /proc/fs/nfsd
    exportfs -o rw,fsid=0,insecure,no_root_squash "node1-ib:${store%/*}"
    rpc.mountd --foreground --no-nfs-version 3 --no-udp --no-tcp &
    echo $! >/run/mountd.pid
    wait_until answers_kernel $!
    rpc.nfsd --no-nfs-version 3 --rdma=$port
    # There are no clients of an earlier server to wait for.
    echo Y >/proc/fs/nfsd/v4_end_grace
}

stop_serving() {
    rpc.nfsd 0
    exportfs -ua
    kill "$(</run/mountd.pid)"
    umount --lazy /proc/fs/nfsd
}

attach() {
    modprobe rpcrdma
    mount -t nfs -o vers=4.2,proto=rdma,port=$port node0-ib:/ /mnt
    ln -s "/mnt/${store##*/}" $remote
}

detach() {
    umount /mnt
}
