//! The segments of a send WQE: `qp.h`. Data, remote address and atomic segments are those of every card.

use crate::ib::{Lid, Mac};
use crate::layout::{codes, layout};

/// A send queue is a ring of blocks of this size.
pub const LOG_SEND_BLOCK: u8 = 6;

codes! {
    /// `device.h`, `MLX5_OPCODE_*`.
    WqeOpcode: u8 {
        Nop = 0x00 "NOP",
        SendWithInvalidate = 0x01 "SEND_INVAL",
        Write = 0x08 "RDMA_WRITE",
        WriteWithImmediate = 0x09 "RDMA_WRITE_IMM",
        Send = 0x0a "SEND",
        SendWithImmediate = 0x0b "SEND_IMM",
        Lso = 0x0e "LSO",
        Read = 0x10 "RDMA_READ",
        CompareSwap = 0x11 "ATOMIC_CS",
        FetchAdd = 0x12 "ATOMIC_FA",
        MaskedCompareSwap = 0x14 "ATOMIC_MASKED_CS",
        MaskedFetchAdd = 0x15 "ATOMIC_MASKED_FA",
        SetPsv = 0x20 "SET_PSV",
        Umr = 0x25 "UMR",
        TagMatching = 0x28 "TAG_MATCHING",
        MultiPacket = 0x29 "ENHANCED_MPSW",
    }
}

layout! {
    /// `struct mlx5_wqe_ctrl_seg`.
    ControlSegment[16] {
        OPMOD: u8 = at(0x00);
        WQE_INDEX: u32 = wide(0x01, 2);
        OPCODE: WqeOpcode = at(0x03);
        QPN: u32 = wide(0x04, 3);
        /// The size of the WQE, in units of 16 bytes.
        DS: u8 = byte(0x07, 5, 0);
        /// 0 is none, and 1 waits only for earlier UMRs. The others wait for earlier reads too.
        FENCE: u8 = byte(0x0b, 7, 5);
        SIGNALLED: bool = byte(0x0b, 3, 3);
        SOLICITED: bool = byte(0x0b, 1, 1);
        /// Immediate data, the key to invalidate, or the mkey of a UMR.
        IMMEDIATE: u32 = at(0x0c);
    }

    /// `struct mlx5_wqe_xrc_seg`.
    XrcSegment[16] {
        XRC_SRQN: u32 = wide(0x01, 3);
    }

    /// The first part of `struct mlx5_av`.
    AddressVector[16] {
        QKEY: u32 = at(0x00);
        DC_KEY: u64 = at(0x00);
        /// A [`GlobalAddress`] follows.
        EXTENDED: bool = byte(0x08, 7, 7);
        DQP: u32 = wide(0x09, 3);
        SL: u8 = byte(0x0c, 3, 0);
        MLID: u8 = byte(0x0d, 6, 0);
        RLID: Lid = at(0x0e);
        /// On Ethernet, these lie over the last three.
        ETH_PRIO: u8 = byte(0x0c, 3, 1);
        UDP_SPORT: u16 = at(0x0e);
    }

    /// The rest of `struct mlx5_av`.
    GlobalAddress[32] {
        RMAC: Mac = wide(0x04, 6);
        TCLASS: u8 = at(0x0a);
        HOP_LIMIT: u8 = at(0x0b);
        GRH: bool = word(0x0c, 30, 30);
        GID_INDEX: u8 = word(0x0c, 27, 20);
        FLOW_LABEL: u32 = word(0x0c, 19, 0);
        RGID_PREFIX: u64 = at(0x10);
        RGID_GUID: u64 = at(0x18);
    }

    /// `struct mlx5_wqe_eth_seg`, up to its inline header.
    EthSegment[14] {
        L4_CSUM: bool = byte(0x04, 7, 7);
        L3_CSUM: bool = byte(0x04, 6, 6);
        MSS: u16 = at(0x06);
        INLINE_HDR_SZ: u16 = at(0x0c);
    }

    /// `struct mlx5_wqe_umr_ctrl_seg`. An `Mkc` follows, and then the translations.
    UmrSegment[48] {
        /// The translations are in the WQE, not behind a data segment.
        INLINE: bool = byte(0x00, 7, 7);
        /// The kernel and rdma-core give these two opposite names.
        MUST_BE_IN_USE: bool = byte(0x00, 6, 6);
        MUST_BE_FREE: bool = byte(0x00, 5, 5);
        HAS_OFFSET: bool = byte(0x00, 4, 4);
        CHECK_QPN: bool = byte(0x00, 3, 3);
        /// The size of the translations, and where they go, in units of 16 bytes.
        XLT_OCTOWORDS: u16 = at(0x04);
        XLT_OFFSET: u16 = at(0x06);
        /// With no offset: the size of the [`Bsf`] that follows the translations.
        BSF_OCTOWORDS: u16 = at(0x06);
        MKEY_MASK: u64 = at(0x08);
        XLT_OFFSET_47_16: u32 = at(0x10);
    }

    /// `struct mlx5_bsf`: the protection fields that data has in memory, and on the wire.
    Bsf[64] {
        /// 2 is this size.
        SIZE: u8 = byte(0x00, 7, 6);
        /// Both have the same kind of field, after blocks of one size.
        SAME_STRUCTURE: bool = byte(0x00, 4, 4);
        /// Bit 7 of a mask stands for a field's first byte.
        CHECK_BYTE_MASK: u8 = at(0x01);
        COPY_BYTE_MASK: u8 = at(0x02);
        WIRE_BS_SELECTOR: u8 = at(0x02);
        MEMORY_BS_SELECTOR: u8 = at(0x03);
        /// For a CRC. T10-DIF has 0 here, and a [`BsfInline`].
        WIRE_BFS: u8 = at(0x08);
        MEMORY_BFS: u8 = at(0x0c);
    }

    /// `struct mlx5_bsf_inl`.
    BsfInline[16] {
        VALID: bool = byte(0x00, 7, 7);
        DIF_APPTAG: u16 = at(0x02);
        DIF_REFTAG: u32 = at(0x04);
        /// 1 is a CRC, and 2 an IP checksum.
        SIG_TYPE: u8 = at(0x08);
        /// The guard starts from all ones.
        SEED: bool = byte(0x09, 3, 3);
        INC_REFTAG: bool = byte(0x0d, 6, 6);
        /// A block is not checked if it has all ones in both tags, or in the application's.
        APPREF_ESCAPE: bool = byte(0x0d, 1, 1);
        APPTAG_ESCAPE: bool = byte(0x0d, 0, 0);
        DIF_APP_BITMASK_CHECK: u16 = at(0x0e);
    }

    /// `struct mlx5_seg_set_psv`.
    PsvSegment[16] {
        PSV_NUM: u32 = at(0x00);
    }

    /// rdma-core's `struct mlx5_wqe_tm_seg`. An append's buffer follows.
    TagSegment[32] {
        LIST_OP: u8 = byte(0x00, 7, 4).names(&[("NOP", 0), ("APPEND", 1), ("REMOVE", 2)]);
        CQE_REQ: bool = byte(0x01, 7, 7);
        HAS_SW_CNT: bool = byte(0x01, 6, 6);
        /// Of the tag to remove, or of the one that will be appended after this.
        TAG_INDEX: u16 = at(0x02);
        SW_CNT: u16 = at(0x06);
        APPEND_TAG: u64 = at(0x10);
        APPEND_MASK: u64 = at(0x18);
    }
}

impl ControlSegment {
    /// The op modifier of a masked atomic on eight bytes. Source: UCX's `UCT_IB_MLX5_OPMOD_EXT_ATOMIC`.
    pub const EXTENDED_ATOMIC_8B: u8 = 0x09;
}

impl Bsf {
    /// Where each side's [`BsfInline`] is.
    pub const WIRE: usize = 0x20;
    pub const MEMORY: usize = 0x30;
}

/// `device.h`, `MLX5_MKEY_MASK_*`: the fields that a UMR takes.
pub mod mkey_mask {
    pub const LEN: u64 = 1 << 0;
    pub const PAGE_SIZE: u64 = 1 << 1;
    pub const START_ADDR: u64 = 1 << 6;
    pub const PD: u64 = 1 << 7;
    pub const EN_RINVAL: u64 = 1 << 8;
    pub const EN_SIGERR: u64 = 1 << 9;
    pub const BSF_EN: u64 = 1 << 12;
    pub const KEY: u64 = 1 << 13;
    pub const QPN: u64 = 1 << 14;
    pub const LR: u64 = 1 << 17;
    pub const LW: u64 = 1 << 18;
    pub const RR: u64 = 1 << 19;
    pub const RW: u64 = 1 << 20;
    pub const A: u64 = 1 << 21;
    pub const FREE: u64 = 1 << 29;
}
