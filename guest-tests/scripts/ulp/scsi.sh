# shellcheck shell=bash
# The kernel's SCSI target, which serves both SRP and iSER.

# shellcheck source=guest-tests/scripts/ulp/storage.sh
. storage.sh

target=/sys/kernel/config/target
backstore=$target/core/fileio_0/store

# Makes the portal group $1, with the store as its LUN 0.
add_portal_group() {
    modprobe target_core_file
    mkdir -p $backstore "$1/lun/lun_0"
    echo "fd_dev_name=$store,fd_dev_size=$(stat --format=%s $store)" >$backstore/control
    echo 1 >$backstore/enable
    ln -s $backstore "$1/lun/lun_0/store"
}

remove_portal_group() {
    rm "$1/lun/lun_0/store"
    rmdir "$1/lun/lun_0" "$1" "${1%/*}" "${1%/*/*}" $backstore ${backstore%/*}
}

link_scsi_disk() {
    wait_until link_disk '/sys/class/scsi_disk/*/device/block/*'
}
