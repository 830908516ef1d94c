# shellcheck shell=bash
# iSCSI Extensions for RDMA.

# shellcheck source=guest-tests/scripts/ulp/scsi.sh
. scsi.sh

name=iqn.2025-01.test.hcasim:store
initiator=iqn.2025-01.test.hcasim:initiator
group=$target/iscsi/$name/tpgt_1
acl=$group/acls/$initiator
portal=$server_address:3260

serve() {
    modprobe ib_isert
    add_portal_group $group
    mkdir $acl $acl/lun_0 "$group/np/$portal"
    ln -s $group/lun/lun_0 $acl/lun_0/lun
    echo 1 >"$group/np/$portal/iser"
    echo 0 >$group/attrib/authentication
    echo 1 >$group/enable
}

stop_serving() {
    echo 0 >$group/enable
    rm $acl/lun_0/lun
    rmdir "$group/np/$portal" $acl/lun_0 $acl
    remove_portal_group $group
}

node() {
    iscsiadm --mode node --targetname $name --portal "$portal" --interface iser "$@"
}

attach() {
    modprobe --all ib_iser sd_mod
    echo "InitiatorName=$initiator" >/etc/iscsi/initiatorname.iscsi
    mkdir -p /run/lock/iscsi
    iscsid
    node --op new
    # A busy host can keep a guest waiting for longer than the default 5 s.
    node --op update --name 'node.conn[0].timeo.noop_out_timeout' --value 120
    node --login
    link_scsi_disk
}

detach() {
    node --logout
    node --op delete
    kill "$(</run/iscsid.pid)"
}
