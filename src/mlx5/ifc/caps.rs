//! The capabilities that QUERY_HCA_CAP reports.

/// QUERY_HCA_CAP and SET_HCA_CAP have one of these in their op modifier, above bit 0.
pub mod cap_type {
    pub const GENERAL: u16 = 0;
    pub const ETHERNET: u16 = 1;
    pub const ODP: u16 = 2;
    pub const ATOMIC: u16 = 3;
    pub const ROCE: u16 = 4;
    pub const FLOW_TABLE: u16 = 7;
    pub const ESWITCH_FLOW_TABLE: u16 = 8;
    pub const ESWITCH: u16 = 9;
    pub const DEVICE_MEMORY: u16 = 0xf;
}

ifc! {
    HcaCap[0x100] = cmd_hca_cap {
        LOG_MAX_SRQ_SZ: u8 = (0x80, 8);
        LOG_MAX_QP_SZ: u8 = (0x88, 8);
        LOG_MAX_QP: u8 = (0x9b, 5);
        LOG_MAX_SRQ: u8 = (0xab, 5);
        LOG_MAX_CQ_SZ: u8 = (0xc8, 8);
        LOG_MAX_CQ: u8 = (0xdb, 5);
        LOG_MAX_EQ_SZ: u8 = (0xe0, 8);
        LOG_MAX_MKEY: u8 = (0xea, 6);
        FAST_TEARDOWN: bool = (0xfb, 1);
        LOG_MAX_EQ: u8 = (0xfc, 4);
        /// The kernel registers a region for a read with more segments than this.
        MAX_SGL_FOR_OPTIMIZED_PERFORMANCE: u8 = (0xc0, 8);
        MAX_INDIRECTION: u8 = (0x100, 8);
        /// Indirect mkeys whose pieces all have one size.
        FIXED_BUFFER_SIZE: bool = (0x108, 1);
        LOG_MAX_MRW_SZ: u8 = (0x109, 7);
        UMR_EXTENDED_TRANSLATION_OFFSET: bool = (0x118, 1);
        NULL_MKEY: bool = (0x119, 1);
        LOG_MAX_KLM_LIST_SIZE: u8 = (0x11a, 6);
        LOG_MAX_RA_REQ_DC: u8 = (0x12a, 6);
        LOG_MAX_RA_RES_DC: u8 = (0x13a, 6);
        LOG_MAX_RA_REQ_QP: u8 = (0x14a, 6);
        LOG_MAX_RA_RES_QP: u8 = (0x15a, 6);
        RTS2RTS_QP_COUNTERS_SET_ID: bool = (0x169, 1);
        /// The table has 8 << n entries.
        GID_TABLE_SIZE: u16 = (0x170, 16);
        OUT_OF_SEQ_CNT: bool = (0x180, 1);
        RETRANSMISSION_Q_COUNTERS: bool = (0x182, 1);
        /// How many sets of queue counters there are.
        MAX_QP_CNT: u16 = (0x186, 10);
        /// The table has 128 << n entries.
        PKEY_TABLE_SIZE: u16 = (0x190, 16);
        LOCAL_CA_ACK_DELAY: u8 = (0x1ab, 5);
        ENHANCED_ERROR_Q_COUNTERS: bool = (0x1b1, 1);
        DEVICE_MEMORY: bool = (0x1a8, 1);
        MCAM_REG: bool = (0x1a9, 1);
        NUM_PORTS: u8 = (0x1b8, 8);
        LOG_MAX_MSG: u8 = (0x1c3, 5);
        CQE_VERSION: u8 = (0x1fc, 4);
        COMPACT_ADDRESS_VECTOR: bool = (0x200, 1);
        /// Checksums and large sends, on a UD QP that asks for them.
        IPOIB_BASIC_OFFLOADS: bool = (0x204, 1);
        UMR_MODIFY_ENTITY_SIZE_DISABLED: bool = (0x207, 1);
        /// A QP may ask to stop at a signature error.
        DRAIN_SIGERR: bool = (0x20f, 1);
        /// Signature handover.
        SHO: bool = (0x217, 1);
        DCT: bool = (0x21a, 1);
        ATOMIC: bool = (0x21e, 1);
        CQ_OI: bool = (0x220, 1);
        CQ_RESIZE: bool = (0x221, 1);
        CQ_MODERATION: bool = (0x222, 1);
        /// Paging on demand.
        PG: bool = (0x227, 1);
        BLOCK_LB_MC: bool = (0x228, 1);
        APM: bool = (0x22e, 1);
        /// Indirect mkeys, and so memory windows.
        IMAICL: bool = (0x231, 1);
        QKV: bool = (0x236, 1);
        PKV: bool = (0x237, 1);
        SET_DETH_SQPN: bool = (0x238, 1);
        XRC: bool = (0x23c, 1);
        UD: bool = (0x23d, 1);
        UC: bool = (0x23e, 1);
        RC: bool = (0x23f, 1);
        /// BAR0 has 1 MiB << n.
        UAR_SZ: u8 = (0x24a, 6);
        LOG_PG_SZ: u8 = (0x258, 8);
        LOG_BF_REG_SIZE: u8 = (0x26b, 5);
        MAX_WQE_SZ_SQ: u16 = (0x290, 16);
        MAX_WQE_SZ_RQ: u16 = (0x2b0, 16);
        MAX_QP_MCG: u32 = (0x2e7, 25);
        LOG_MAX_MCG: u8 = (0x318, 8);
        LOG_MAX_PD: u8 = (0x32b, 5);
        LOG_MAX_XRCD: u8 = (0x33b, 5);
        LOG_MAX_RMP: u8 = (0x383, 5);
        /// Not 0 means DEVX.
        LOG_MAX_UCTX: u8 = (0x463, 5);
        LOG_MAX_UMEM: u8 = (0x46b, 5);
        DEVICE_FREQUENCY_MHZ: u32 = (0x4c0, 32);
        DEVICE_FREQUENCY_KHZ: u32 = (0x4e0, 32);
        TAG_MATCHING: bool = (0x5f0, 1);
        RNDV_OFFLOAD_RC: bool = (0x5f1, 1);
        LOG_TAG_MATCHING_LIST_SZ: u8 = (0x5f3, 5);
        LOG_MAX_XRQ: u8 = (0x5fb, 5);
        VHCA_ID: u16 = (0x30, 16);
        /// 1 is Ethernet.
        PORT_TYPE: u8 = (0x1b6, 2);
        VPORT_COUNTERS: bool = (0x181, 1);
        /// It may configure the other functions' vports.
        VPORT_GROUP_MANAGER: bool = (0x1a0, 1);
        /// The port is asked about by commands, and not by MADs.
        IB_VIRT: bool = (0x1a2, 1);
        NIC_FLOW_TABLE: bool = (0x1a6, 1);
        ESWITCH_MANAGER: bool = (0x1a7, 1);
        ETH_NET_OFFLOADS: bool = (0x21c, 1);
        ROCE: bool = (0x21d, 1);
        STRIDING_RQ: bool = (0x201, 1);
        EXT_STRIDE_NUM_RANGE: bool = (0x3a0, 1);
        UMR_PTR_RLKY: bool = (0x230, 1);
        LOG_MIN_STRIDE_SZ_RQ: u8 = (0x3ab, 5);
        LOG_MAX_STRIDE_SZ_RQ: u8 = (0x3a3, 5);
        MODIFY_RQ_COUNTER_SET_ID: bool = (0x184, 1);
        NIC_RECEIVE_STEERING_DISCARD: bool = (0x340, 1);
        LOG_MAX_TRANSPORT_DOMAIN: u8 = (0x323, 5);
        LOG_MAX_FLOW_COUNTER_BULK: u8 = (0x348, 8);
        MAX_FLOW_COUNTER_15_0: u16 = (0x350, 16);
        LOG_MAX_RQ: u8 = (0x363, 5);
        LOG_MAX_SQ: u8 = (0x36b, 5);
        LOG_MAX_TIR: u8 = (0x373, 5);
        LOG_MAX_TIS: u8 = (0x37b, 5);
        LOG_MAX_RQT: u8 = (0x38b, 5);
        LOG_MAX_RQT_SIZE: u8 = (0x393, 5);
        LOG_MAX_WQ_SZ: u8 = (0x3db, 5);
        NIC_VPORT_CHANGE_EVENT: bool = (0x3e0, 1);
        DISABLE_LOCAL_LB_UC: bool = (0x3e1, 1);
        DISABLE_LOCAL_LB_MC: bool = (0x3e2, 1);
        LOG_MAX_VLAN_LIST: u8 = (0x3eb, 5);
        LOG_MAX_CURRENT_MC_LIST: u8 = (0x3f3, 5);
        LOG_MAX_CURRENT_UC_LIST: u8 = (0x3fb, 5);
        LOG_MAX_L2_TABLE: u8 = (0x483, 5);
        /// The rights that a user context can have. Bit 0 lets it send raw frames.
        UCTX_CAP: u32 = (0x6a0, 32);
    }

    AtomicCaps[0x100] = atomic_caps {
        /// 1 leaves a fetched value in the byte order of the host.
        ATOMIC_REQ_8B_ENDIANNESS_MODE: u8 = (0x40, 2);
        SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1: bool = (0x46, 1);
        /// Bit 0 is compare and swap, and bit 1 fetch and add. Bits 2 and 3 are their masked forms.
        ATOMIC_OPERATIONS: u16 = (0x90, 16);
        /// Bit n stands for operands of 2^n bytes.
        ATOMIC_SIZE_QP: u16 = (0xb0, 16);
        ATOMIC_SIZE_DC: u16 = (0xd0, 16);
    }

    /// That of the transport scheme, which starts `odp_cap`.
    OdpCaps[0x40] = odp_scheme_cap {}, nested {
        RC_ODP_CAPS = 0x80;
        UD_ODP_CAPS = 0xc0;
        XRC_ODP_CAPS = 0xe0;
        DC_ODP_CAPS = 0x100;
    }

    OdpService[0x4] = odp_per_transport_service_cap {
        SEND: bool = (0x0, 1);
        RECEIVE: bool = (0x1, 1);
        WRITE: bool = (0x2, 1);
        READ: bool = (0x3, 1);
        ATOMIC: bool = (0x4, 1);
        SRQ_RECEIVE: bool = (0x5, 1);
    }

    DeviceMemoryCaps[0x100] = device_mem_cap {
        MEMIC: bool = (0x0, 1);
        LOG_MIN_MEMIC_ALLOC_SIZE: u8 = (0x2b, 5);
        /// In units of 64 bytes.
        LOG_MAX_MEMIC_ADDR_ALIGNMENT: u8 = (0x38, 8);
        MEMIC_BAR_START_ADDR: u64 = (0x40, 64);
        MEMIC_BAR_SIZE: u32 = (0x80, 32);
        MAX_MEMIC_SIZE: u32 = (0xa0, 32);
    }

    EthernetCaps[0x100] = per_protocol_networking_offload_caps {
        CSUM_CAP: bool = (0x0, 1);
        VLAN_CAP: bool = (0x1, 1);
        SELF_LB_EN_MODIFIABLE: bool = (0x8, 1);
        MAX_LSO_CAP: u8 = (0xb, 5);
        /// 2 asks for no header in the WQE.
        WQE_INLINE_MODE: u8 = (0x12, 2);
        RSS_IND_TBL_CAP: u8 = (0x14, 4);
        REG_UMR_SQ: bool = (0x18, 1);
        SCATTER_FCS: bool = (0x19, 1);
        ENHANCED_MULTI_PKT_SEND_WQE: bool = (0x1a, 1);
    }

    RoceCaps[0x100] = roce_cap {
        SW_R_ROCE_SRC_UDP_PORT: bool = (0x4, 1);
        /// A bit each for the GRH, IPv4 and IPv6.
        L3_TYPE: u8 = (0x8c, 4);
        /// Bit 0 is v1, and bit 2 is v2.
        ROCE_VERSION: u8 = (0x98, 8);
        R_ROCE_DEST_UDP_PORT: u16 = (0xb0, 16);
        R_ROCE_MAX_SRC_UDP_PORT: u16 = (0xc0, 16);
        R_ROCE_MIN_SRC_UDP_PORT: u16 = (0xd0, 16);
        ROCE_ADDRESS_TABLE_SIZE: u16 = (0xf0, 16);
    }

    NicFlowCaps[0x180] = flow_table_nic_cap {
        /// An entry may have both TIRs and a table as its destinations.
        NIC_RX_MULTI_PATH_TIRS: bool = (0x0, 1);
    }, nested {
        FLOW_TABLE_PROPERTIES_NIC_RECEIVE = 0x200;
        FLOW_TABLE_PROPERTIES_NIC_RECEIVE_RDMA = 0x400;
        FLOW_TABLE_PROPERTIES_NIC_TRANSMIT = 0x800;
    }

    EswitchFlowCaps[0x100] = flow_table_eswitch_cap {
        /// The registers that a frame can take from the FDB to a vport.
        FDB_TO_VPORT_REG_C_ID: u8 = (0x0, 8);
    }, nested {
        FLOW_TABLE_PROPERTIES_NIC_ESW_FDB = 0x200;
        FLOW_TABLE_PROPERTIES_ESW_ACL_INGRESS = 0x400;
        FLOW_TABLE_PROPERTIES_ESW_ACL_EGRESS = 0x600;
    }

    /// Of one type of table.
    TableCaps[0x40] = flow_table_prop_layout {
        FT_SUPPORT: bool = (0x0, 1);
        FLOW_COUNTER: bool = (0x2, 1);
        FLOW_MODIFY_EN: bool = (0x3, 1);
        MODIFY_ROOT: bool = (0x4, 1);
        IDENTIFIED_MISS_TABLE_MODE: bool = (0x5, 1);
        FLOW_TABLE_MODIFY: bool = (0x6, 1);
        RESET_ROOT_TO_DEFAULT: bool = (0x9, 1);
        TABLE_MISS_ACTION_DOMAIN: bool = (0x17, 1);
        LOG_MAX_FT_SIZE: u8 = (0x22, 6);
        LOG_MAX_MODIFY_HEADER_CONTEXT: u8 = (0x28, 8);
        MAX_MODIFY_HEADER_ACTIONS: u8 = (0x30, 8);
        MAX_FT_LEVEL: u8 = (0x38, 8);
        LOG_MAX_FT_NUM: u8 = (0x78, 8);
        LOG_MAX_FLOW_COUNTER: u8 = (0x90, 8);
        LOG_MAX_DESTINATION: u8 = (0x98, 8);
        LOG_MAX_FLOW: u8 = (0xb8, 8);
    }, nested {
        FT_FIELD_SUPPORT = 0x100;
        FT_FIELD_BITMASK_SUPPORT = 0x180;
    }

    MatchCaps[0x10] = flow_table_fields_supported {
        OUTER_DMAC: bool = (0x0, 1);
        OUTER_SMAC: bool = (0x1, 1);
        OUTER_ETHER_TYPE: bool = (0x2, 1);
        OUTER_IP_VERSION: bool = (0x3, 1);
        OUTER_FIRST_PRIO: bool = (0x4, 1);
        OUTER_FIRST_CFI: bool = (0x5, 1);
        OUTER_FIRST_VID: bool = (0x6, 1);
        OUTER_IPV4_TTL: bool = (0x7, 1);
        OUTER_SECOND_PRIO: bool = (0x8, 1);
        OUTER_SECOND_CFI: bool = (0x9, 1);
        OUTER_SECOND_VID: bool = (0xa, 1);
        OUTER_SIP: bool = (0xc, 1);
        OUTER_DIP: bool = (0xd, 1);
        OUTER_FRAG: bool = (0xe, 1);
        OUTER_IP_PROTOCOL: bool = (0xf, 1);
        OUTER_IP_ECN: bool = (0x10, 1);
        OUTER_IP_DSCP: bool = (0x11, 1);
        OUTER_UDP_SPORT: bool = (0x12, 1);
        OUTER_UDP_DPORT: bool = (0x13, 1);
        OUTER_TCP_SPORT: bool = (0x14, 1);
        OUTER_TCP_DPORT: bool = (0x15, 1);
        OUTER_TCP_FLAGS: bool = (0x16, 1);
        SOURCE_ESWITCH_PORT: bool = (0x1f, 1);
        METADATA_REG_C_0: bool = (0x7f, 1);
    }

    EswitchCaps[0x100] = e_switch_cap {
        VPORT_CVLAN_STRIP: bool = (0x1, 1);
        VPORT_CVLAN_INSERT_IF_NOT_EXIST: bool = (0x3, 1);
        ESW_UPLINK_INGRESS_ACL: bool = (0x8, 1);
        NIC_VPORT_NODE_GUID_MODIFY: bool = (0x1e, 1);
    }
}
