#!/bin/bash
# Runs inside the new root. Leaves the kernel and the binary half of the initramfs in /tmp.
set -euo pipefail

release=$(ls /usr/lib/modules)
mv "/boot/vmlinuz-$release" /tmp/vmlinuz

# Prints the files of the named modules and of all that they need, in load order.
module_files() {
    modprobe --set-version "$release" --show-depends --all "$@" |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }'
}

early=(virtio_pci virtio_blk virtio_console virtio_net erofs overlay 9pnet_virtio 9p)

# An emulated CPU is slow at xz, so the modules of every boot are stored unpacked.
module_files "${early[@]}" mlx4_ib mlx4_en ib_ipoib ib_umad rdma_ucm | xargs unxz
depmod "$release"

mkdir -p /tmp/boot/{bin,modules}
cp /usr/bin/busybox /tmp/boot/bin/
for file in $(module_files "${early[@]}"); do
    cp "$file" /tmp/boot/modules/
    echo "/modules/${file##*/}" >>/tmp/boot/modules/order
done
(cd /tmp/boot && find . | busybox cpio -o -H newc >/tmp/boot.cpio)

apt-get clean
rm -rf /var/lib/apt/lists/* /etc/resolv.conf /etc/hostname
