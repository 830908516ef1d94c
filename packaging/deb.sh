#!/bin/bash
# Packs a built hcasim for this Debian release and later ones, and prints the package's path.
# Usage: deb.sh HCASIM OUT_DIR
set -euo pipefail

hcasim=$(realpath "$1")
out=$(realpath "$2")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
root=$work/debian/hcasim
share=$root/usr/share

install -D -s "$hcasim" "$root/usr/bin/hcasim"
"$hcasim" man --dir "$share/man/man1"
gzip -9n "$share"/man/man1/*
while read -r shell path; do
    "$hcasim" completions "$shell" | install -D -m 644 /dev/stdin "$share/$path"
done <<END
bash bash-completion/completions/hcasim
fish fish/vendor_completions.d/hcasim.fish
zsh zsh/vendor-completions/_hcasim
END
install -D -m 644 -t "$share/doc/hcasim" README.md
cp -r docs fixtures "$share/doc/hcasim"
{
    echo "hcasim is under Apache-2.0 or MIT, at your choice. The source of its QEMU device, which it"
    echo "carries and builds on first use, is under GPL-2.0-or-later. See /usr/share/common-licenses."
    echo
    cat LICENSE-MIT
} >"$share/doc/hcasim/copyright"

touch "$work/debian/control"
libraries=$(env -C "$work" dpkg-shlibdeps -O "$root/usr/bin/hcasim")
read -r _ version < <("$hcasim" --version)
mkdir "$root/DEBIAN"
cat >"$root/DEBIAN/control" <<END
Package: hcasim
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The hcasim project
Installed-Size: $(du -sk "$root" | cut -f1)
Section: devel
Priority: optional
Depends: ${libraries#*=}, ca-certificates, erofs-utils, mmdebstrap, uidmap, $(paste -sd, qemu/packages.txt)
Recommends: binutils, kmod, zstd
Suggests: gdb, graphviz, tshark
Description: $(sed -n 's/^description = "\(.*\)"/\1/p' Cargo.toml)
 The guests run the unmodified Linux mlx4 drivers, rdma-core, OpenSM and MPI.
END
dpkg-deb --root-owner-group --build "$root" "$out/hcasim_$version.deb" >&2
echo "$out/hcasim_$version.deb"
