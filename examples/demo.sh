#!/bin/bash
# What `make run` shows. Runs on both nodes.
set -euo pipefail

perftest=(ib_write_bw --CPU-freq --size=1048576 --iters=2000)

if ((HCASIM_NODE == 0)); then
    ibstat mlx4_0 1
    "${perftest[@]}" >/dev/null &
    until [[ $(ss --no-header --listening --tcp) ]]; do
        kill -0 $!
        sleep 0.1
    done
    hcasim-barrier
    wait $!
else
    hcasim-barrier
    ibstat mlx4_0 1
    "${perftest[@]}" node0
fi
