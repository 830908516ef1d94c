//! Ethernet's queues, and the objects that lead to and from them.

use crate::layout::codes;

codes! {
    /// `MLX5_SQC_STATE_*` and `MLX5_RQC_STATE_*`.
    QueueState: u8 {
        Reset = 0 "RST",
        Ready = 1 "RDY",
        Error = 3 "ERR",
    }

    /// `MLX5_RX_HASH_FN_*`.
    HashFunction: u8 {
        None = 0 "NONE",
        Xor = 1 "INVERTED_XOR8",
        Toeplitz = 2 "TOEPLITZ",
    }
}

/// `MLX5_MODIFY_RQ_IN_MODIFY_BITMASK_*`, and those of a TIR, a TIS and an RQT.
pub mod modify_mask {
    pub const RQ_VSD: u64 = 1 << 1;
    pub const RQ_SCATTER_FCS: u64 = 1 << 2;
    pub const RQ_COUNTER_SET_ID: u64 = 1 << 3;
    pub const TIR_PACKET_MERGE: u64 = 1 << 0;
    pub const TIR_HASH: u64 = 1 << 2;
    pub const TIR_SELF_LB: u64 = 1 << 4;
    pub const TIS_PRIO: u64 = 1 << 0;
    pub const RQT_LIST: u64 = 1 << 0;
}

/// `MLX5_HASH_FIELD_SEL_*`.
pub mod hash_field {
    pub const SRC_IP: u32 = 1 << 0;
    pub const DST_IP: u32 = 1 << 1;
    pub const L4_SPORT: u32 = 1 << 2;
    pub const L4_DPORT: u32 = 1 << 3;
    pub const IPSEC_SPI: u32 = 1 << 4;
}

ifc! {
    /// Each object of this file has its context in this place, in every command that has one.
    NicBox[0x20] = create_sq_in | modify_sq_in | create_rq_in | modify_rq_in | create_tis_in | modify_tis_in | create_tir_in | modify_tir_in | modify_rqt_in {}, nested {
        CTX = 0x100;
    }

    ModifySqIn[0x20] = modify_sq_in {
        /// The state that the driver takes it to be in.
        SQ_STATE: QueueState = (0x40, 4);
        SQN: u32 = (0x48, 24);
        MODIFY_BITMASK: u64 = (0x80, 64);
    }

    ModifyRqIn[0x20] = modify_rq_in {
        RQ_STATE: QueueState = (0x40, 4);
        RQN: u32 = (0x48, 24);
        MODIFY_BITMASK: u64 = (0x80, 64);
    }

    ModifyTisIn[0x20] = modify_tis_in {
        TISN: u32 = (0x48, 24);
        BITMASK: u64 = (0x80, 64);
    }

    ModifyTirIn[0x20] = modify_tir_in {
        TIRN: u32 = (0x48, 24);
        BITMASK: u64 = (0x80, 64);
    }

    ModifyRqtIn[0x20] = modify_rqt_in {
        RQTN: u32 = (0x48, 24);
        BITMASK: u64 = (0x80, 64);
    }

    SqNumber[0x10] = create_sq_out | destroy_sq_in | query_sq_in {
        SQN: u32 = (0x48, 24);
    }

    RqNumber[0x10] = create_rq_out | destroy_rq_in | query_rq_in {
        RQN: u32 = (0x48, 24);
    }

    TisNumber[0x10] = create_tis_out | destroy_tis_in | query_tis_in {
        TISN: u32 = (0x48, 24);
    }

    TirNumber[0x10] = create_tir_out | destroy_tir_in | query_tir_in {
        TIRN: u32 = (0x48, 24);
    }

    RqtNumber[0x10] = create_rqt_out | destroy_rqt_in {
        RQTN: u32 = (0x48, 24);
    }

    TransportDomainNumber[0x10] = alloc_transport_domain_out | dealloc_transport_domain_in {
        TRANSPORT_DOMAIN: u32 = (0x48, 24);
    }

    Sqc[0x30] = sqc {
        FLUSH_IN_ERROR_EN: bool = (0x3, 1);
        STATE: QueueState = (0x8, 4);
        /// It takes UMRs.
        REG_UMR: bool = (0xc, 1);
        HAIRPIN: bool = (0xe, 1);
        USER_INDEX: u32 = (0x28, 24);
        CQN: u32 = (0x48, 24);
        /// 0 for a queue that sends no frame.
        TIS_LST_SZ: u16 = (0x100, 16);
        TIS_NUM_0: u32 = (0x168, 24);
    }, nested {
        WQ = 0x180;
    }

    Rqc[0x30] = rqc {
        SCATTER_FCS: bool = (0x2, 1);
        /// A VLAN tag stays in the frame.
        VSD: bool = (0x3, 1);
        /// Not 0 means that its receives are an RMP's.
        MEM_RQ_TYPE: u8 = (0x4, 4);
        STATE: QueueState = (0x8, 4);
        FLUSH_IN_ERROR_EN: bool = (0xd, 1);
        HAIRPIN: bool = (0xe, 1);
        USER_INDEX: u32 = (0x28, 24);
        CQN: u32 = (0x48, 24);
        COUNTER_SET_ID: u8 = (0x60, 8);
    }, nested {
        WQ = 0x180;
    }

    Tisc[0xa0] = tisc {
        PRIO: u8 = (0xc, 4);
        TRANSPORT_DOMAIN: u32 = (0x128, 24);
    }

    Tirc[0x60] = tirc {
        /// 0 names one RQ, and 1 an RQT.
        DISP_TYPE: u8 = (0x20, 4);
        PACKET_MERGE_MASK: u8 = (0x94, 4);
        INLINE_RQN: u32 = (0xe8, 24);
        RX_HASH_SYMMETRIC: bool = (0x100, 1);
        TUNNELED_OFFLOAD_EN: bool = (0x102, 1);
        INDIRECT_TABLE: u32 = (0x108, 24);
        RX_HASH_FN: HashFunction = (0x120, 4);
        /// Bit 0 lets unicast in from its own transport domain, and bit 1 multicast.
        SELF_LB_BLOCK: u8 = (0x126, 2);
        TRANSPORT_DOMAIN: u32 = (0x128, 24);
    }, nested {
        RX_HASH_TOEPLITZ_KEY = 0x140;
        RX_HASH_FIELD_SELECTOR_OUTER = 0x280;
    }

    HashFields[0x4] = rx_hash_field_select {
        /// IPv6, and not IPv4.
        L3_PROT_TYPE: bool = (0x0, 1);
        /// UDP, and not TCP.
        L4_PROT_TYPE: bool = (0x1, 1);
        SELECTED_FIELDS: u32 = (0x2, 30);
    }

    /// The RQs follow it, in a word each.
    Rqtc[0xf0] = rqtc {
        RQT_MAX_SIZE: u16 = (0xb0, 16);
        RQT_ACTUAL_SIZE: u16 = (0xd0, 16);
    }
}
