#!/bin/bash
# Usage: run.sh [SECONDS [TARGET...]]
# Fuzzes each target, and then prints how much of the card the corpora cover. With 0 seconds, only that.
# FUZZ_OPTIONS has more options for libFuzzer. LLVM_BIN names a directory with llvm-cov and llvm-profdata.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:-1200}
all=(card mlx5 mlx5_ethernet wire files)
targets=("${@:2}")
((${#targets[@]})) || targets=("${all[@]}")
read -ra options <<<"${FUZZ_OPTIONS-}"
export PATH=$HOME/.cargo/bin:$PATH
host=$(rustc --print host-tuple)

# The tools must read what rustc's own LLVM writes.
find_llvm() {
    local major dir
    major=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
    for dir in "${LLVM_BIN-}" "$(rustc --print sysroot)/lib/rustlib/$host/bin" \
        "/usr/lib/llvm-$major/bin" "$(dirname "$(command -v llvm-cov)")"; do
        if [[ $("$dir/llvm-cov" --version 2>/dev/null) == *"version $major."* ]]; then
            llvm=$dir
            return
        fi
    done
    (($# == 0)) || return 1
    ../.ci/install-tools "llvm-$major" || rustup component add llvm-tools
    find_llvm installed
}

# Sanitizers need a nightly compiler.
fuzz() {
    cargo fuzz run --sanitizer none --codegen-units 16 "$@" -max_len=6192 -timeout=120 -rss_limit_mb=1024
}

seed() {
    local corpus=corpus/$1 number
    [[ -d $corpus ]] && return
    mkdir -p "$corpus"
    if [[ $1 == files ]]; then
        cp ../fixtures/{fuzz/*,profiles/*,scenarios/*.toml,topologies/*} "$corpus"
    else
        # Any bytes are a valid list of steps.
        for number in {1..200}; do head -c $((number * 20)) /dev/urandom >"$corpus/$number"; done
    fi
}

../.ci/install-tools g++
command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
find_llvm || { echo "no llvm-cov fits rustc: name one in LLVM_BIN" >&2 && exit 1; }

for target in "${all[@]}"; do seed "$target"; done
for target in "${targets[@]}"; do
    ((seconds)) || break
    fuzz "$target" -- -max_total_time="$seconds" -print_final_stats=1 "${options[@]}"
done

# `cargo fuzz coverage` would build every dependency again. A test replays the corpora instead,
# less the inputs that only take the same branches more often.
rm -rf coverage
for target in "${all[@]}"; do
    mkdir -p "coverage/$target"
    fuzz "$target" "coverage/$target" "corpus/$target" -- -set_cover_merge=1 -use_counters=0 2>&1 | tail -n 1
done
export LLVM_PROFILE_FILE=$PWD/coverage/%p.profraw
cd ..
tests=$(cargo rustc --locked --lib --profile test --message-format json-render-diagnostics -- -C instrument-coverage |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
rm -f fuzz/coverage/*.profraw
"$tests" --ignored the_corpora_pass
"$llvm/llvm-profdata" merge --sparse fuzz/coverage/*.profraw --output fuzz/coverage/profile
covered=(--instr-profile fuzz/coverage/profile "$tests" --sources src/{hca,hook,mlx4,mlx5,pci,port,rdma})
"$llvm/llvm-cov" show "${covered[@]}" >fuzz/coverage/hca.txt
"$llvm/llvm-cov" report "${covered[@]}" |
    awk '$10 ~ /%$/ { printf "%-32s %5d of %5d lines  %7s\n", $1, $8 - $9, $8, $10 }'
echo "fuzz/coverage/hca.txt has the count for each line."
