//! The command queue, and the registers at the start of BAR0.

use crate::layout::{codes, layout};

codes! {
    /// `MLX5_CMD_OP_*`. These are the commands that the card has.
    Opcode: u16 {
        QueryHcaCap = 0x100 "QUERY_HCA_CAP",
        QueryAdapter = 0x101 "QUERY_ADAPTER",
        InitHca = 0x102 "INIT_HCA",
        TeardownHca = 0x103 "TEARDOWN_HCA",
        EnableHca = 0x104 "ENABLE_HCA",
        DisableHca = 0x105 "DISABLE_HCA",
        QueryPages = 0x107 "QUERY_PAGES",
        ManagePages = 0x108 "MANAGE_PAGES",
        SetHcaCap = 0x109 "SET_HCA_CAP",
        QueryIssi = 0x10a "QUERY_ISSI",
        SetIssi = 0x10b "SET_ISSI",
        CreateMkey = 0x200 "CREATE_MKEY",
        QueryMkey = 0x201 "QUERY_MKEY",
        DestroyMkey = 0x202 "DESTROY_MKEY",
        QuerySpecialContexts = 0x203 "QUERY_SPECIAL_CONTEXTS",
        PageFaultResume = 0x204 "PAGE_FAULT_RESUME",
        AllocMemic = 0x205 "ALLOC_MEMIC",
        DeallocMemic = 0x206 "DEALLOC_MEMIC",
        CreateEq = 0x301 "CREATE_EQ",
        DestroyEq = 0x302 "DESTROY_EQ",
        CreateCq = 0x400 "CREATE_CQ",
        DestroyCq = 0x401 "DESTROY_CQ",
        QueryCq = 0x402 "QUERY_CQ",
        ModifyCq = 0x403 "MODIFY_CQ",
        CreateQp = 0x500 "CREATE_QP",
        DestroyQp = 0x501 "DESTROY_QP",
        Rst2InitQp = 0x502 "RST2INIT_QP",
        Init2RtrQp = 0x503 "INIT2RTR_QP",
        Rtr2RtsQp = 0x504 "RTR2RTS_QP",
        Rts2RtsQp = 0x505 "RTS2RTS_QP",
        SqErr2RtsQp = 0x506 "SQERR2RTS_QP",
        ToErrQp = 0x507 "2ERR_QP",
        ToRstQp = 0x50a "2RST_QP",
        QueryQp = 0x50b "QUERY_QP",
        SqdRtsQp = 0x50c "SQD_RTS_QP",
        MadIfc = 0x50d "MAD_IFC",
        Init2InitQp = 0x50e "INIT2INIT_QP",
        CreatePsv = 0x600 "CREATE_PSV",
        DestroyPsv = 0x601 "DESTROY_PSV",
        ArmRq = 0x703 "ARM_RQ",
        CreateXrcSrq = 0x705 "CREATE_XRC_SRQ",
        DestroyXrcSrq = 0x706 "DESTROY_XRC_SRQ",
        QueryXrcSrq = 0x707 "QUERY_XRC_SRQ",
        ArmXrcSrq = 0x708 "ARM_XRC_SRQ",
        CreateDct = 0x710 "CREATE_DCT",
        DestroyDct = 0x711 "DESTROY_DCT",
        DrainDct = 0x712 "DRAIN_DCT",
        QueryDct = 0x713 "QUERY_DCT",
        CreateXrq = 0x717 "CREATE_XRQ",
        DestroyXrq = 0x718 "DESTROY_XRQ",
        QueryXrq = 0x719 "QUERY_XRQ",
        QueryVportState = 0x750 "QUERY_VPORT_STATE",
        ModifyVportState = 0x751 "MODIFY_VPORT_STATE",
        QueryEswVportContext = 0x752 "QUERY_ESW_VPORT_CONTEXT",
        ModifyEswVportContext = 0x753 "MODIFY_ESW_VPORT_CONTEXT",
        QueryNicVportContext = 0x754 "QUERY_NIC_VPORT_CONTEXT",
        ModifyNicVportContext = 0x755 "MODIFY_NIC_VPORT_CONTEXT",
        QueryRoceAddress = 0x760 "QUERY_ROCE_ADDRESS",
        SetRoceAddress = 0x761 "SET_ROCE_ADDRESS",
        QueryHcaVportContext = 0x762 "QUERY_HCA_VPORT_CONTEXT",
        ModifyHcaVportContext = 0x763 "MODIFY_HCA_VPORT_CONTEXT",
        QueryHcaVportGid = 0x764 "QUERY_HCA_VPORT_GID",
        QueryHcaVportPkey = 0x765 "QUERY_HCA_VPORT_PKEY",
        QueryVnicEnv = 0x76f "QUERY_VNIC_ENV",
        QueryVportCounter = 0x770 "QUERY_VPORT_COUNTER",
        AllocQCounter = 0x771 "ALLOC_Q_COUNTER",
        DeallocQCounter = 0x772 "DEALLOC_Q_COUNTER",
        QueryQCounter = 0x773 "QUERY_Q_COUNTER",
        AllocPd = 0x800 "ALLOC_PD",
        DeallocPd = 0x801 "DEALLOC_PD",
        AllocUar = 0x802 "ALLOC_UAR",
        DeallocUar = 0x803 "DEALLOC_UAR",
        AccessReg = 0x805 "ACCESS_REG",
        AttachToMcg = 0x806 "ATTACH_TO_MCG",
        DetachFromMcg = 0x807 "DETACH_FROM_MCG",
        Nop = 0x80d "NOP",
        AllocXrcd = 0x80e "ALLOC_XRCD",
        DeallocXrcd = 0x80f "DEALLOC_XRCD",
        AllocTransportDomain = 0x816 "ALLOC_TRANSPORT_DOMAIN",
        DeallocTransportDomain = 0x817 "DEALLOC_TRANSPORT_DOMAIN",
        SetL2TableEntry = 0x829 "SET_L2_TABLE_ENTRY",
        DeleteL2TableEntry = 0x82b "DELETE_L2_TABLE_ENTRY",
        QueryLag = 0x842 "QUERY_LAG",
        CreateTir = 0x900 "CREATE_TIR",
        ModifyTir = 0x901 "MODIFY_TIR",
        DestroyTir = 0x902 "DESTROY_TIR",
        QueryTir = 0x903 "QUERY_TIR",
        CreateSq = 0x904 "CREATE_SQ",
        ModifySq = 0x905 "MODIFY_SQ",
        DestroySq = 0x906 "DESTROY_SQ",
        QuerySq = 0x907 "QUERY_SQ",
        CreateRq = 0x908 "CREATE_RQ",
        ModifyRq = 0x909 "MODIFY_RQ",
        DestroyRq = 0x90a "DESTROY_RQ",
        QueryRq = 0x90b "QUERY_RQ",
        CreateRmp = 0x90c "CREATE_RMP",
        ModifyRmp = 0x90d "MODIFY_RMP",
        DestroyRmp = 0x90e "DESTROY_RMP",
        QueryRmp = 0x90f "QUERY_RMP",
        CreateTis = 0x912 "CREATE_TIS",
        ModifyTis = 0x913 "MODIFY_TIS",
        DestroyTis = 0x914 "DESTROY_TIS",
        QueryTis = 0x915 "QUERY_TIS",
        CreateRqt = 0x916 "CREATE_RQT",
        ModifyRqt = 0x917 "MODIFY_RQT",
        DestroyRqt = 0x918 "DESTROY_RQT",
        SetFlowTableRoot = 0x92f "SET_FLOW_TABLE_ROOT",
        CreateFlowTable = 0x930 "CREATE_FLOW_TABLE",
        DestroyFlowTable = 0x931 "DESTROY_FLOW_TABLE",
        CreateFlowGroup = 0x933 "CREATE_FLOW_GROUP",
        DestroyFlowGroup = 0x934 "DESTROY_FLOW_GROUP",
        SetFlowTableEntry = 0x936 "SET_FLOW_TABLE_ENTRY",
        DeleteFlowTableEntry = 0x938 "DELETE_FLOW_TABLE_ENTRY",
        AllocFlowCounter = 0x939 "ALLOC_FLOW_COUNTER",
        DeallocFlowCounter = 0x93a "DEALLOC_FLOW_COUNTER",
        QueryFlowCounter = 0x93b "QUERY_FLOW_COUNTER",
        ModifyFlowTable = 0x93c "MODIFY_FLOW_TABLE",
        AllocModifyHeaderContext = 0x940 "ALLOC_MODIFY_HEADER_CONTEXT",
        DeallocModifyHeaderContext = 0x941 "DEALLOC_MODIFY_HEADER_CONTEXT",
        CreateUctx = 0xa04 "CREATE_UCTX",
        DestroyUctx = 0xa06 "DESTROY_UCTX",
        CreateUmem = 0xa08 "CREATE_UMEM",
        DestroyUmem = 0xa0a "DESTROY_UMEM",
    }

    /// `device.h`, `MLX5_CMD_STAT_*`. Which check gives which is mostly inferred from the names.
    Status: u8 {
        Success = 0x00 "OK",
        Internal = 0x01 "INT_ERR",
        BadOp = 0x02 "BAD_OP_ERR",
        BadParam = 0x03 "BAD_PARAM_ERR",
        BadSysState = 0x04 "BAD_SYS_STATE_ERR",
        BadResource = 0x05 "BAD_RES_ERR",
        ResourceBusy = 0x06 "RES_BUSY",
        ExceedLim = 0x08 "LIM_ERR",
        BadResState = 0x09 "BAD_RES_STATE_ERR",
        BadIndex = 0x0a "IX_ERR",
        NoResources = 0x0f "NO_RES_ERR",
        BadQpState = 0x10 "BAD_QP_STATE_ERR",
        BadPkt = 0x30 "BAD_PKT_ERR",
        BadSize = 0x40 "BAD_SIZE_OUTS_CQES_ERR",
        BadInputLength = 0x50 "BAD_INP_LEN_ERR",
        BadOutputLength = 0x51 "BAD_OUTP_LEN_ERR",
    }

    /// `cmd.c`, `MLX5_CMD_DELIVERY_STAT_*`: whether a command reached the firmware at all.
    Delivery: u8 {
        Good = 0x00 "OK",
        Token = 0x02 "TOK_ERR",
        BlockNumber = 0x03 "BAD_BLK_NUM_ERR",
        OutputPointer = 0x04 "OUT_PTR_ALIGN_ERR",
        InputPointer = 0x05 "IN_PTR_ALIGN_ERR",
        InputLength = 0x07 "IN_LENGTH_ERR",
        OutputLength = 0x08 "OUT_LENGTH_ERR",
        Type = 0x10 "CMD_DESCR_ERR",
    }
}

layout! {
    /// `device.h`, `struct mlx5_cmd_layout`: one slot of the command queue.
    CommandEntry[64] {
        TYPE: u8 = at(0x00);
        INLEN: u32 = at(0x04);
        IN_PTR: u64 = at(0x08);
        OUT_PTR: u64 = at(0x30);
        OUTLEN: u32 = at(0x38);
        TOKEN: u8 = at(0x3c);
        DELIVERY: Delivery = byte(0x3f, 7, 1);
        /// The card has yet to finish it.
        OWN: bool = byte(0x3f, 0, 0);
    }

    /// What follows the data in a `struct mlx5_cmd_prot_block`.
    BlockTail[16] {
        NEXT: u64 = at(0x00);
        BLOCK_NUM: u32 = at(0x08);
        TOKEN: u8 = at(0x0d);
    }

    /// `device.h`, `struct health_buffer`.
    HealthBuffer[64] {
        /// The first of six.
        ASSERT_VAR: u32 = at(0x00);
        FW_VER: u32 = at(0x30);
        HW_ID: u32 = at(0x34);
        SYND: u8 = at(0x3d);
        EXT_SYND: u16 = at(0x3e);
    }
}

impl CommandEntry {
    pub const PCIE: u8 = 7;
    /// Where the first bytes of the input and of the output are, and how many of each.
    pub const IN: usize = 0x10;
    pub const OUT: usize = 0x20;
    pub const INLINE: usize = 16;
}

impl BlockTail {
    pub const OFFSET: u64 = 0x230;
    /// The bytes of input or output in a block.
    pub const DATA: usize = 512;
    pub const ALIGNMENT: u64 = 1024;
}

/// `device.h`, `struct mlx5_init_seg`.
pub mod init_seg {
    pub const FW_REV: u64 = 0x00;
    pub const CMDIF_REV_FW_SUB: u64 = 0x04;
    pub const CMDQ_ADDR_H: u64 = 0x10;
    pub const CMDQ_ADDR_L_SZ: u64 = 0x14;
    pub const CMD_DBELL: u64 = 0x18;
    pub const INITIALIZING: u64 = 0x1fc;
    pub const HEALTH: u64 = 0x200;
    pub const CMD_EXEC_TO: u64 = 0xff8;
    pub const CMD_Q_INIT_TO: u64 = 0xffc;
    pub const INTERNAL_TIMER_H: u64 = 0x1000;
    pub const INTERNAL_TIMER_L: u64 = 0x1004;
    pub const HEALTH_COUNTER: u64 = 0x1010;
}

/// The registers of a UAR page: `doorbell.h`, `eq.c` and `uar.c`.
pub mod uar {
    pub const SIZE: u64 = 4096;
    /// The sequence number, the kind of arming and the consumer index; then the CQN.
    pub const CQ_ARM: u64 = 0x20;
    pub const CQ_NUMBER: u64 = 0x24;
    pub const CQ_SOLICITED_ONLY: u32 = 1 << 24;
    pub const EQ_ARM: u64 = 0x40;
    pub const EQ_UPDATE: u64 = 0x48;
    /// From here on, each 256 bytes take the first eight of a send WQE.
    pub const BLUEFLAME: u64 = 0x800;
    pub const BLUEFLAME_BUFFER: u64 = 0x100;
}
