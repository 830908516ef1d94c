//! The contexts of the card's objects.

use crate::ib::names::{MIGRATION_STATES, MTUS};
use crate::ib::{Lid, MigrationState, Psn, QpState};
use crate::layout::codes;

codes! {
    /// `MLX5_QPC_ST_*`.
    ServiceType: u8 {
        Rc = 0x0 "RC",
        Uc = 0x1 "UC",
        Ud = 0x2 "UD",
        Xrc = 0x3 "XRC",
        Dci = 0x5 "DCI",
        /// Only CREATE_DCT makes one.
        Dct = 0x6 "DCT",
        Qp0 = 0x7 "QP0",
        Qp1 = 0x8 "QP1",
        Umr = 0xc "REG_UMR",
        /// Only CREATE_SQ and CREATE_RQ make these. The numbers are the model's.
        Sq = 0xf0 "SQ",
        Rq = 0xf1 "RQ",
    }

    /// `qp.h`: where a QP's receives come from.
    ReceiveType: u8 {
        Ring = 0 "NON_ZERO_RQ",
        Shared = 1 "SRQ_RQ",
        None = 3 "ZERO_LEN_RQ",
    }

    /// `MLX5_WQ_TYPE_*`.
    WqType: u8 {
        Linked = 0 "LINKED_LIST",
        Cyclic = 1 "CYCLIC",
        LinkedStriding = 2 "LINKED_LIST_STRIDING_RQ",
        CyclicStriding = 3 "CYCLIC_STRIDING_RQ",
    }

    /// `MLX5_MKC_ACCESS_MODE_*`: what an mkey's translations are.
    AccessMode: u8 {
        Physical = 0 "PA",
        Pages = 1 "MTT",
        Indirect = 2 "KLMS",
        /// Indirect, with pieces of one size.
        Even = 3 "KSM",
    }
}

/// `qp.h`, `enum mlx5_qp_optpar`: the optional fields that a transition takes.
pub mod optpar {
    pub const ALT_ADDR_PATH: u32 = 1 << 0;
    pub const RRE: u32 = 1 << 1;
    pub const RAE: u32 = 1 << 2;
    pub const RWE: u32 = 1 << 3;
    pub const PKEY_INDEX: u32 = 1 << 4;
    pub const Q_KEY: u32 = 1 << 5;
    pub const RNR_TIMEOUT: u32 = 1 << 6;
    pub const PM_STATE: u32 = 1 << 10;
    /// Only a program sends this, in an INIT2INIT of its own.
    pub const DRAIN_SIGERR: u32 = 1 << 11;
    pub const PRI_PORT: u32 = 1 << 16;
    pub const COUNTER_SET_ID: u32 = 1 << 25;
}

ifc! {
    Qpc[0xe8] = qpc {
        STATE: QpState = (0x0, 4);
        ST: ServiceType = (0x8, 8);
        PM_STATE: MigrationState = (0x13, 2).names(MIGRATION_STATES);
        /// 1 is the rendezvous of tag matching.
        OFFLOAD_TYPE: u8 = (0x18, 4);
        /// Each receive starts with a checksum segment.
        WQ_SIGNATURE: bool = (0x20, 1);
        BLOCK_LB_MC: bool = (0x21, 1);
        /// A signature error drains the send queue.
        DRAIN_SIGERR: bool = (0x25, 1);
        PD: u32 = (0x28, 24);
        MTU: u8 = (0x40, 3).names(MTUS);
        LOG_MSG_MAX: u8 = (0x43, 5);
        LOG_RQ_SIZE: u8 = (0x49, 4);
        /// Less 4.
        LOG_RQ_STRIDE: u8 = (0x4d, 3);
        NO_SQ: bool = (0x50, 1);
        /// In blocks of 64 bytes.
        LOG_SQ_SIZE: u8 = (0x51, 4);
        /// The QP belongs to the kernel.
        RLKY: bool = (0x5b, 1);
        ULP_STATELESS_OFFLOAD_MODE: u8 = (0x5c, 4);
        COUNTER_SET_ID: u8 = (0x60, 8);
        UAR_PAGE: u32 = (0x68, 24);
        /// What its CQEs carry, for the provider to find it by.
        USER_INDEX: u32 = (0x88, 24);
        /// Less 12.
        LOG_PAGE_SIZE: u8 = (0xa3, 5);
        REMOTE_QPN: u32 = (0xa8, 24);
        LOG_SRA_MAX: u8 = (0x388, 3);
        RETRY_COUNT: u8 = (0x38d, 3);
        RNR_RETRY: u8 = (0x390, 3);
        NEXT_SEND_PSN: Psn = (0x3c8, 24);
        CQN_SND: u32 = (0x3e8, 24);
        /// If not 0, the source QP that its datagrams show.
        DETH_SQPN: u32 = (0x408, 24);
        LAST_ACKED_PSN: Psn = (0x448, 24);
        LOG_RRA_MAX: u8 = (0x488, 3);
        RRE: bool = (0x490, 1);
        RWE: bool = (0x491, 1);
        RAE: bool = (0x492, 1);
        /// In 64ths of a page.
        PAGE_OFFSET: u8 = (0x494, 6);
        MIN_RNR_NAK: u8 = (0x4a3, 5);
        NEXT_RCV_PSN: Psn = (0x4a8, 24);
        XRCD: u32 = (0x4c8, 24);
        CQN_RCV: u32 = (0x4e8, 24);
        DBR_ADDR: u64 = (0x500, 64);
        Q_KEY: u32 = (0x540, 32);
        RQ_TYPE: ReceiveType = (0x565, 3);
        SRQN_RMPN_XRQN: u32 = (0x568, 24);
        RMSN: u32 = (0x588, 24);
        HW_SQ_WQEBB_COUNTER: u16 = (0x5a0, 16);
        HW_RQ_COUNTER: u32 = (0x5c0, 32);
        /// The doorbell record's address is an offset in a umem.
        DBR_UMEM_VALID: bool = (0x683, 1);
    }, nested {
        PRIMARY_ADDRESS_PATH = 0xc0;
        SECONDARY_ADDRESS_PATH = 0x220;
    }

    /// A connected QP's path.
    Ads[0x2c] = ads {
        PKEY_INDEX: u16 = (0x10, 16);
        GRH: bool = (0x28, 1);
        /// The path bits of the source LID.
        MLID: u8 = (0x29, 7);
        RLID: Lid = (0x30, 16);
        ACK_TIMEOUT: u8 = (0x40, 5);
        SRC_ADDR_INDEX: u8 = (0x48, 8);
        STAT_RATE: u8 = (0x54, 4);
        HOP_LIMIT: u8 = (0x58, 8);
        TCLASS: u8 = (0x64, 8);
        FLOW_LABEL: u32 = (0x6c, 20);
        SL: u8 = (0x124, 4);
        VHCA_PORT_NUM: u8 = (0x128, 8);
        UDP_SPORT: u16 = (0x110, 16);
        ETH_PRIO: u8 = (0x121, 3);
        RMAC_47_32: u16 = (0x130, 16);
        RMAC_31_0: u32 = (0x140, 32);
    }, nested {
        RGID_RIP = 0x80;
    }

    /// A DC target.
    Dctc[0x40] = dctc {
        STATE: u8 = (0x4, 4).names(&[("ACTIVE", 0), ("DRAINING", 1), ("DRAINED", 2)]);
        USER_INDEX: u32 = (0x28, 24);
        CQN: u32 = (0x48, 24);
        COUNTER_SET_ID: u8 = (0x60, 8);
        RRE: bool = (0x6c, 1);
        RWE: bool = (0x6d, 1);
        RAE: bool = (0x6e, 1);
        RLKY: bool = (0x71, 1);
        MIN_RNR_NAK: u8 = (0x93, 5);
        SRQN_XRQN: u32 = (0xa8, 24);
        PD: u32 = (0xc8, 24);
        TCLASS: u8 = (0xe0, 8);
        FLOW_LABEL: u32 = (0xec, 20);
        DC_ACCESS_KEY: u64 = (0x100, 64);
        MTU: u8 = (0x145, 3).names(MTUS);
        PORT: u8 = (0x148, 8);
        PKEY_INDEX: u16 = (0x150, 16);
        MY_ADDR_INDEX: u8 = (0x168, 8);
        HOP_LIMIT: u8 = (0x178, 8);
        ETH_PRIO: u8 = (0x1b5, 3);
        DC_ACCESS_KEY_VIOLATION_COUNT: u32 = (0x180, 32);
    }

    Cqc[0x40] = cqc {
        DBR_UMEM_VALID: bool = (0x6, 1);
        /// 0 is 64 bytes. 1 and 2 are 128.
        CQE_SZ: u8 = (0x8, 3);
        /// Overruns are ignored.
        OI: bool = (0xe, 1);
        /// The card may compress, and never does. DPDK sets this with no look at a capability.
        CQE_COMP_EN: bool = (0x11, 1);
        PAGE_OFFSET: u8 = (0x54, 6);
        LOG_CQ_SIZE: u8 = (0x63, 5);
        UAR_PAGE: u32 = (0x68, 24);
        /// In microseconds.
        CQ_PERIOD: u16 = (0x84, 12);
        CQ_MAX_COUNT: u16 = (0x90, 16);
        C_EQN_OR_APU_ELEMENT: u32 = (0xa0, 32);
        LOG_PAGE_SIZE: u8 = (0xc3, 5);
        DBR_ADDR: u64 = (0x1c0, 64);
    }

    Eqc[0x40] = eqc {
        PAGE_OFFSET: u8 = (0x54, 6);
        LOG_EQ_SIZE: u8 = (0x63, 5);
        UAR_PAGE: u32 = (0x68, 24);
        INTR: u16 = (0xb4, 12);
        LOG_PAGE_SIZE: u8 = (0xc3, 5);
    }

    Mkc[0x40] = mkc {
        /// Not usable until a UMR says otherwise.
        FREE: bool = (0x1, 1);
        /// 1, beside the mode of pages, is device memory.
        ACCESS_MODE_4_2: u8 = (0x3, 3);
        UMR_EN: bool = (0x10, 1);
        A: bool = (0x11, 1);
        RW: bool = (0x12, 1);
        RR: bool = (0x13, 1);
        LW: bool = (0x14, 1);
        LR: bool = (0x15, 1);
        ACCESS_MODE_1_0: AccessMode = (0x16, 2);
        /// The only QP that may use it, or all ones.
        QPN: u32 = (0x20, 24);
        MKEY_7_0: u8 = (0x38, 8);
        /// It has no end.
        LENGTH64: bool = (0x60, 1);
        /// Data that passes it gets or loses protection fields.
        BSF_EN: bool = (0x61, 1);
        EN_RINVAL: bool = (0x67, 1);
        PD: u32 = (0x68, 24);
        START_ADDR: u64 = (0x80, 64);
        LEN: u64 = (0xc0, 64);
        BSF_OCTWORD_SIZE: u32 = (0x100, 32);
        /// Room for translations, in units of 16 bytes.
        TRANSLATIONS_OCTWORD_SIZE: u32 = (0x1a0, 32);
        /// Unlike that of a queue, not less 12.
        LOG_PAGE_SIZE: u8 = (0x1da, 6);
    }

    /// A plain SRQ, which the card calls a receive memory pool.
    Rmpc[0x30] = rmpc {
        STATE: u8 = (0x8, 4);
        /// Its WQEs have no room for a link.
        BASIC_CYCLIC_RCV_WQE: bool = (0x20, 1);
    }, nested {
        WQ = 0x180;
    }

    /// An SRQ with a list of tags.
    Xrqc[0x80] = xrqc {
        STATE: u8 = (0x0, 4).names(&[("GOOD", 0), ("ERROR", 1)]);
        /// 1 is tag matching.
        TOPOLOGY: u8 = (0x14, 4);
        /// 1 is rendezvous.
        OFFLOAD: u8 = (0x1c, 4);
        USER_INDEX: u32 = (0x28, 24);
        CQN: u32 = (0x48, 24);
    }, nested {
        TAG_MATCHING_TOPOLOGY_CONTEXT = 0x100;
        WQ = 0x400;
    }

    TagTopology[0x10] = tag_matching_topology_context {
        LOG_MATCHING_LIST_SZ: u8 = (0x0, 4);
        APPEND_NEXT_INDEX: u16 = (0x10, 16);
        SW_PHASE_CNT: u16 = (0x20, 16);
        HW_PHASE_CNT: u16 = (0x30, 16);
    }

    /// Pages that a program has had pinned, for its own commands to name.
    Umem[0x20] = umem {
        /// Less 12.
        LOG_PAGE_SIZE: u8 = (0x9b, 5);
        /// In bytes.
        PAGE_OFFSET: u32 = (0xa0, 32);
        NUM_OF_MTT: u64 = (0xc0, 64);
    }, nested {
        MTT = 0x100;
    }

    Wq[0xc0] = wq {
        WQ_TYPE: WqType = (0x0, 4);
        WQ_SIGNATURE: bool = (0x4, 1);
        PAGE_OFFSET: u8 = (0x2b, 5);
        /// The limit.
        LWM: u16 = (0x30, 16);
        PD: u32 = (0x48, 24);
        DBR_ADDR: u64 = (0x80, 64);
        /// Unlike that of a QP, not less 4.
        LOG_WQ_STRIDE: u8 = (0x10c, 4);
        LOG_WQ_PG_SZ: u8 = (0x113, 5);
        LOG_WQ_SZ: u8 = (0x11b, 5);
        DBR_UMEM_VALID: bool = (0x120, 1);
        WQ_UMEM_VALID: bool = (0x121, 1);
        DBR_UMEM_ID: u32 = (0x140, 32);
        WQ_UMEM_ID: u32 = (0x160, 32);
        WQ_UMEM_OFFSET: u64 = (0x180, 64);
        UAR_PAGE: u32 = (0x68, 24);
        HW_COUNTER: u32 = (0xc0, 32);
        /// Less 9, and signed.
        LOG_WQE_NUM_OF_STRIDES: u8 = (0x134, 4);
        TWO_BYTE_SHIFT_EN: bool = (0x138, 1);
        /// Less 6.
        LOG_WQE_STRIDE_SIZE: u8 = (0x13d, 3);
    }, nested {
        PAS = 0x600;
    }

    XrcSrqc[0x40] = xrc_srqc {
        STATE: u8 = (0x0, 4).names(&[("GOOD", 0), ("ERROR", XrcSrqc::ERROR as u64)]);
        LOG_XRC_SRQ_SIZE: u8 = (0x4, 4);
        WQ_SIGNATURE: bool = (0x20, 1);
        LOG_RQ_STRIDE: u8 = (0x25, 3);
        XRCD: u32 = (0x28, 24);
        PAGE_OFFSET: u8 = (0x40, 6);
        DBR_UMEM_VALID: bool = (0x47, 1);
        CQN: u32 = (0x48, 24);
        LOG_PAGE_SIZE: u8 = (0x82, 6);
        USER_INDEX: u32 = (0x88, 24);
        PD: u32 = (0xc8, 24);
        LWM: u16 = (0xe0, 16);
        DB_RECORD_ADDR_H: u32 = (0x140, 32);
        /// Bits 31 to 2.
        DB_RECORD_ADDR_L: u32 = (0x160, 30);
    }
}

impl Mkc {
    pub const ANY_QP: u32 = 0xff_ffff;
    /// In a list of even pieces, it stands for one that the driver has yet to map. No mkey has index 0.
    pub const NULL_KEY: u32 = 0xff;
    /// In the place of a list's first key, it says that the list is a block which repeats.
    pub const REPEAT_KEY: u32 = 0x400;
}

impl Rmpc {
    pub const READY: u8 = 1;
    pub const ERROR: u8 = 3;
}

impl XrcSrqc {
    pub const ERROR: u8 = 1;
}
