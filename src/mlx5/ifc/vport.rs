//! Vports and the port: their contexts, registers and counters.

use crate::ib::Lid;
use crate::ib::attributes::{PhysicalState, PortState};
use crate::layout::codes;

/// In place of a vport's number: the physical port.
pub const UPLINK: u16 = 0xffff;

codes! {
    /// `MLX5_VPORT_ADMIN_STATE_*`, and on InfiniBand `MLX5_POLICY_*`.
    AdminState: u8 {
        Down = 0 "DOWN",
        Up = 1 "UP",
        /// As the physical port.
        Follow = 2 "FOLLOW",
    }

    /// `MLX5_NVPRT_LIST_TYPE_*`.
    ListType: u8 {
        Unicast = 0 "UC",
        Multicast = 1 "MC",
        Vlan = 2 "VLAN",
    }
}

ifc! {
    /// Every command about a vport or its tables has this. Without it, a function means its own.
    VportIn[0x10] = query_hca_vport_context_in | query_vnic_env_in | query_vport_state_in | query_vport_counter_in | modify_nic_vport_context_in | create_flow_table_in | set_fte_in {
        OTHER_VPORT: bool = (0x40, 1);
        VPORT_NUMBER: u16 = (0x50, 16);
    }

    VportStateIn[0x10] = modify_vport_state_in {
        OTHER_VPORT: bool = (0x40, 1);
        VPORT_NUMBER: u16 = (0x50, 16);
        ADMIN_STATE: AdminState = (0x78, 4);
    }

    VportStateOut[0x10] = query_vport_state_out {
        ADMIN_STATE: AdminState = (0x78, 4);
        /// 1 is a carrier.
        STATE: u8 = (0x7c, 4);
    }

    QueryNicVportIn[0x10] = query_nic_vport_context_in {
        OTHER_VPORT: bool = (0x40, 1);
        VPORT_NUMBER: u16 = (0x50, 16);
        ALLOWED_LIST_TYPE: ListType = (0x65, 3);
    }

    QueryNicVportOut[0x110] = query_nic_vport_context_out {}, nested {
        NIC_VPORT_CONTEXT = 0x80;
    }

    ModifyNicVportIn[0x200] = modify_nic_vport_context_in {}, nested {
        FIELD_SELECT = 0x60;
        NIC_VPORT_CONTEXT = 0x800;
    }

    NicVportSelect[0x4] = modify_nic_vport_field_select {
        DISABLE_UC_LOCAL_LB: bool = (0x14, 1);
        DISABLE_MC_LOCAL_LB: bool = (0x15, 1);
        NODE_GUID: bool = (0x16, 1);
        MTU: bool = (0x19, 1);
        CHANGE_EVENT: bool = (0x1a, 1);
        PROMISC: bool = (0x1b, 1);
        PERMANENT_ADDRESS: bool = (0x1c, 1);
        ADDRESSES_LIST: bool = (0x1d, 1);
        ROCE_EN: bool = (0x1e, 1);
    }

    NicVportContext[0x100] = nic_vport_context {
        DISABLE_MC_LOCAL_LB: bool = (0x1d, 1);
        DISABLE_UC_LOCAL_LB: bool = (0x1e, 1);
        ROCE_EN: bool = (0x1f, 1);
        ARM_CHANGE_EVENT: bool = (0x20, 1);
        EVENT_ON_PROMISC_CHANGE: bool = (0x3c, 1);
        EVENT_ON_MC_ADDRESS_CHANGE: bool = (0x3e, 1);
        EVENT_ON_UC_ADDRESS_CHANGE: bool = (0x3f, 1);
        /// Of a frame, with its FCS.
        MTU: u16 = (0x130, 16);
        SYSTEM_IMAGE_GUID: u64 = (0x140, 64);
        PORT_GUID: u64 = (0x180, 64);
        NODE_GUID: u64 = (0x1c0, 64);
        QKEY_VIOLATION_COUNTER: u16 = (0x340, 16);
        PROMISC_UC: bool = (0x780, 1);
        PROMISC_MC: bool = (0x781, 1);
        PROMISC_ALL: bool = (0x782, 1);
        ALLOWED_LIST_TYPE: ListType = (0x785, 3);
        ALLOWED_LIST_SIZE: u16 = (0x794, 12);
        /// A MAC, in its low bits. So is each entry of the list that follows.
        PERMANENT_ADDRESS: u64 = (0x7a0, 64);
    }, nested {
        CURRENT_UC_MAC_ADDRESS = 0x800;
    }

    EswVportBox[0x110] = modify_esw_vport_context_in | query_esw_vport_context_out {}, nested {
        ESW_VPORT_CONTEXT = 0x80;
    }

    ModifyEswVportIn[0x10] = modify_esw_vport_context_in {}, nested {
        FIELD_SELECT = 0x60;
    }

    EswVportSelect[0x4] = esw_vport_context_fields_select {
        FDB_TO_VPORT_REG_C_ID: bool = (0x1b, 1);
        VPORT_CVLAN_INSERT: bool = (0x1c, 1);
        VPORT_CVLAN_STRIP: bool = (0x1e, 1);
    }

    EswVportContext[0x10] = esw_vport_context {
        VPORT_CVLAN_STRIP: bool = (0x4, 1);
        /// 1 tags what has no tag.
        VPORT_CVLAN_INSERT: u8 = (0x6, 2);
        FDB_TO_VPORT_REG_C_ID: u8 = (0x8, 8);
        CVLAN_PCP: u8 = (0x51, 3);
        CVLAN_ID: u16 = (0x54, 12);
    }

    RoceAddressIn[0x30] = set_roce_address_in {
        ROCE_ADDRESS_INDEX: u16 = (0x40, 16);
    }, nested {
        ROCE_ADDRESS = 0x80;
    }

    RoceAddress[0x20] = roce_addr_layout {
        VLAN_VALID: bool = (0x83, 1);
        VLAN_ID: u16 = (0x84, 12);
        SOURCE_MAC_47_32: u16 = (0x90, 16);
        SOURCE_MAC_31_0: u32 = (0xa0, 32);
        ROCE_L3_TYPE: u8 = (0xd4, 4);
        /// 0 is v1, and 2 is v2.
        ROCE_VERSION: u8 = (0xd8, 8);
    }, nested {
        SOURCE_L3_ADDRESS = 0x0;
    }

    L2EntryIn[0x18] = set_l2_table_entry_in | delete_l2_table_entry_in {
        TABLE_INDEX: u32 = (0xa8, 24);
    }

    HcaVportBox[0x210] = query_hca_vport_context_out | modify_hca_vport_context_in {}, nested {
        HCA_VPORT_CONTEXT = 0x80;
    }

    HcaVportContext[0x70] = hca_vport_context {
        /// Bits 0, 1 and 2 are the port's GUID, the node's and the policy.
        FIELD_SELECT: u32 = (0x0, 32);
        HAS_SMI: bool = (0x101, 1);
        GRH_REQUIRED: bool = (0x103, 1);
        PORT_PHYSICAL_STATE: PhysicalState = (0x110, 4);
        VPORT_STATE_POLICY: AdminState = (0x114, 4);
        PORT_STATE: PortState = (0x118, 4);
        VPORT_STATE: PortState = (0x11c, 4);
        SYSTEM_IMAGE_GUID: u64 = (0x140, 64);
        PORT_GUID: u64 = (0x180, 64);
        NODE_GUID: u64 = (0x1c0, 64);
        CAP_MASK1: u32 = (0x200, 32);
        CAP_MASK1_FIELD_SELECT: u32 = (0x220, 32);
        LID: Lid = (0x300, 16);
        LMC: u8 = (0x318, 3);
        SUBNET_TIMEOUT: u8 = (0x31b, 5);
        SM_LID: Lid = (0x320, 16);
        SM_SL: u8 = (0x330, 4);
        QKEY_VIOLATION_COUNTER: u16 = (0x340, 16);
        PKEY_VIOLATION_COUNTER: u16 = (0x350, 16);
    }

    VportGidIn[0x10] = query_hca_vport_gid_in {
        GID_INDEX: u16 = (0x70, 16);
    }

    VportGidOut[0x10] = query_hca_vport_gid_out {
        GIDS_NUM: u16 = (0x60, 16);
    }, nested {
        GID = 0x80;
    }

    VportPkeyIn[0x10] = query_hca_vport_pkey_in {
        PKEY_INDEX: u16 = (0x70, 16);
    }

    VportPkeyOut[0x10] = query_hca_vport_pkey_out {}, nested {
        PKEY = 0x80;
    }

    VportCounterIn[0x20] = query_vport_counter_in {
        CLEAR: bool = (0xc0, 1);
    }

    /// Each is a count of packets, and then one of bytes.
    VportCounters[0x210] = query_vport_counter_out {}, nested {
        RECEIVED_ERRORS = 0x80;
        TRANSMIT_ERRORS = 0x100;
        RECEIVED_IB_UNICAST = 0x180;
        TRANSMITTED_IB_UNICAST = 0x200;
        RECEIVED_IB_MULTICAST = 0x280;
        TRANSMITTED_IB_MULTICAST = 0x300;
        RECEIVED_ETH_BROADCAST = 0x380;
        TRANSMITTED_ETH_BROADCAST = 0x400;
        RECEIVED_ETH_UNICAST = 0x480;
        TRANSMITTED_ETH_UNICAST = 0x500;
        RECEIVED_ETH_MULTICAST = 0x580;
        TRANSMITTED_ETH_MULTICAST = 0x600;
    }

    VnicEnvOut[0x10] = query_vnic_env_out {}, nested {
        VPORT_ENV = 0x80;
    }

    VnicEnv[0x18] = vnic_diagnostic_statistics {
        NIC_RECEIVE_STEERING_DISCARD: u64 = (0x80, 64);
    }

    /// Every register of a port starts like this.
    PortReg[0x4] = pmtu_reg | ptys_reg | paos_reg | pfcc_reg | ppcnt_reg | pmlp_reg | pvlc_reg {
        LOCAL_PORT: u8 = (0x8, 8);
    }

    PmtuReg[0x10] = pmtu_reg {
        MAX_MTU: u16 = (0x20, 16);
        ADMIN_MTU: u16 = (0x40, 16);
        OPER_MTU: u16 = (0x60, 16);
    }

    PtysReg[0x40] = ptys_reg {
        /// Bit 0 is InfiniBand, and bit 2 is Ethernet.
        PROTO_MASK: u8 = (0x1d, 3);
        ETH_PROTO_CAPABILITY: u32 = (0x60, 32);
        ETH_PROTO_ADMIN: u32 = (0xc0, 32);
        ETH_PROTO_OPER: u32 = (0x120, 32);
        ETH_PROTO_LP_ADVERTISE: u32 = (0x180, 32);
        IB_LINK_WIDTH_OPER: u16 = (0x140, 16);
        IB_PROTO_OPER: u16 = (0x150, 16);
    }

    PaosReg[0x10] = paos_reg {
        /// 1 is up, and 2 is down.
        ADMIN_STATUS: u8 = (0x14, 4);
        OPER_STATUS: u8 = (0x1c, 4);
        /// A write sets `admin_status`.
        ASE: bool = (0x20, 1);
    }

    PfccReg[0x20] = pfcc_reg {
        PPTX: bool = (0x40, 1);
        PPRX: bool = (0x60, 1);
    }

    PvlcReg[0x10] = pvlc_reg {
        VL_HW_CAP: u8 = (0x3c, 4);
        VL_OPERATIONAL: u8 = (0x7c, 4);
    }

    PmlpReg[0x40] = pmlp_reg {
        WIDTH: u8 = (0x18, 8);
    }

    MciaReg[0x40] = mcia_reg {
        STATUS: u8 = (0x18, 8);
        I2C_DEVICE_ADDRESS: u8 = (0x20, 8);
        PAGE_NUMBER: u8 = (0x28, 8);
        DEVICE_ADDRESS: u16 = (0x30, 16);
        SIZE: u16 = (0x50, 16);
    }, nested {
        DWORDS = 0x80;
    }

    PpcntReg[0x100] = ppcnt_reg {
        GRP: u8 = (0x1a, 6);
        CLR: bool = (0x20, 1);
        PRIO_TC: u8 = (0x3b, 5);
    }, nested {
        COUNTER_SET = 0x40;
    }

    /// Each counter of this and of the next three has 64 bits.
    Ieee8023Counters[0xf8] = eth_802_3_cntrs_grp_data_layout {}, nested {
        A_FRAMES_TRANSMITTED_OK_HIGH = 0x0;
        A_FRAMES_RECEIVED_OK_HIGH = 0x40;
        A_FRAME_CHECK_SEQUENCE_ERRORS_HIGH = 0x80;
        A_OCTETS_TRANSMITTED_OK_HIGH = 0x100;
        A_OCTETS_RECEIVED_OK_HIGH = 0x140;
        A_MULTICAST_FRAMES_XMITTED_OK_HIGH = 0x180;
        A_BROADCAST_FRAMES_XMITTED_OK_HIGH = 0x1c0;
        A_MULTICAST_FRAMES_RECEIVED_OK_HIGH = 0x200;
        A_BROADCAST_FRAMES_RECEIVED_OK_HIGH = 0x240;
        A_FRAME_TOO_LONG_ERRORS_HIGH = 0x300;
    }

    Rfc2863Counters[0xf8] = eth_2863_cntrs_grp_data_layout {}, nested {
        IF_IN_OCTETS_HIGH = 0x0;
        IF_IN_ERRORS_HIGH = 0xc0;
        IF_OUT_OCTETS_HIGH = 0x140;
        IF_OUT_DISCARDS_HIGH = 0x1c0;
    }

    Rfc2819Counters[0xf8] = eth_2819_cntrs_grp_data_layout {}, nested {
        ETHER_STATS_OCTETS_HIGH = 0x40;
        ETHER_STATS_PKTS_HIGH = 0x80;
        ETHER_STATS_CRC_ALIGN_ERRORS_HIGH = 0x140;
        ETHER_STATS_OVERSIZE_PKTS_HIGH = 0x1c0;
        ETHER_STATS_PKTS64OCTETS_HIGH = 0x2c0;
    }

    PriorityCounters[0xf8] = eth_per_prio_grp_data_layout {}, nested {
        RX_OCTETS_HIGH = 0x0;
        RX_FRAMES_HIGH = 0x100;
        TX_OCTETS_HIGH = 0x140;
        TX_FRAMES_HIGH = 0x240;
    }
}
