# shellcheck shell=bash
# Starting Open MPI's ranks over the management network, with netcat in place of ssh.

# shellcheck source=guest-tests/scripts/ulp/wait.sh
. wait.sh

port=5140

# mpirun passes paths through a shell unquoted, so nothing runs from the working directory.
start_shell_server() {
    cp all_reduce.py /tmp/
    cat >/tmp/remote-shell <<END
#!/bin/bash
exec 3<>"/dev/tcp/\$1/$port"
echo "\${*:2} 2>&1 </dev/null; exit" >&3
exec cat <&3
END
    chmod +x /tmp/remote-shell
    cd /tmp || return
    busybox nc -ll -p $port -e bash &
    echo $! >/run/shell-server.pid
    wait_until is_listening $port
}

stop_shell_server() {
    kill "$(</run/shell-server.pid)"
    rm /tmp/{all_reduce.py,remote-shell}
}

# Runs one rank on each node. Usage: launch [MPIRUN_OPTION...] PROGRAM [ARG...]
launch() {
    cd /tmp || return
    mpirun --allow-run-as-root --host "$(seq -s , -f node%g 0 $((HCASIM_NODES - 1)))" \
        --prtemca plm_ssh_agent /tmp/remote-shell --prtemca plm_ssh_no_tree_spawn 1 \
        --prtemca oob_tcp_if_include eth0 --mca btl self "$@"
}
