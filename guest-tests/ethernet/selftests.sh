#!/bin/bash
# Unpacks the kernel's tests of network drivers in the current directory, from Debian's source package.
set -euo pipefail
# shellcheck source=src/software/kernel/scripts/apt.sh
. "$(dirname "$(realpath "$0")")/../../src/software/kernel/scripts/apt.sh"

[[ ! -e selftests.tar ]] || exit 0
set_up_apt "$PWD/apt" deb trixie{,-security}
private_apt update --error-on=any
private_apt download linux-source-6.12
dpkg-deb --fsys-tarfile linux-source-6.12_*.deb |
    tar --extract --to-stdout ./usr/src/linux-source-6.12.tar.xz |
    tar --extract --xz --strip-components=1 --wildcards '*/Documentation/netlink' '*/tools/net/ynl' \
        '*/tools/testing/selftests/'{kselftest.h,drivers/net,net/lib}
gcc -O2 -I tools/testing/selftests -o tools/testing/selftests/net/lib/csum{,.c}
tar --create --file=partial.tar Documentation tools
rm -r apt linux-source-6.12_*.deb Documentation tools
mv partial.tar selftests.tar
