//! The input and the output of each command. One record serves both where they have one shape.

use super::{FaultType, Opcode, Status};

ifc! {
    /// How every input starts.
    InputHead[0x10] = nop_in {
        OPCODE: Opcode = (0x0, 16);
        OP_MOD: u16 = (0x30, 16);
    }

    /// Any command may have this, though only some records name it.
    UserHead[0x10] = alloc_pd_in {
        UID: u16 = (0x10, 16);
    }

    /// How every output starts.
    OutputHead[0x10] = nop_out {
        STATUS: Status = (0x0, 8);
        SYNDROME: u32 = (0x20, 32);
    }

    FunctionIn[0x10] = enable_hca_in | disable_hca_in | query_pages_in | query_hca_cap_in {
        FUNCTION_ID: u16 = (0x50, 16);
    }

    TeardownHcaIn[0x10] = teardown_hca_in {
        /// 0 is graceful, 1 forced, and 2 prepares a fast teardown.
        PROFILE: u16 = (0x50, 16);
    }

    /// The interface step sequence: a revision of the command set.
    Issi[0x10] = set_issi_in | query_issi_out {
        CURRENT_ISSI: u16 = (0x50, 16);
    }

    QueryIssiOut[0x70] = query_issi_out {
        CURRENT_ISSI: u16 = (0x50, 16);
        SUPPORTED_ISSI_DW0: u32 = (0x360, 32);
    }

    QueryPagesOut[0x10] = query_pages_out {
        NUM_PAGES: u32 = (0x60, 32);
    }

    ManagePagesIn[0x10] = manage_pages_in {
        FUNCTION_ID: u16 = (0x50, 16);
        INPUT_NUM_ENTRIES: u32 = (0x60, 32);
    }, nested {
        PAS = 0x80;
    }

    ManagePagesOut[0x10] = manage_pages_out {
        OUTPUT_NUM_ENTRIES: u32 = (0x40, 32);
    }, nested {
        PAS = 0x80;
    }

    HcaCapBox[0x110] = query_hca_cap_out | set_hca_cap_in {}, nested {
        CAPABILITY = 0x80;
    }

    QueryAdapterOut[0x110] = query_adapter_out {}, nested {
        QUERY_ADAPTER_STRUCT = 0x80;
    }

    AdapterParameters[0x100] = query_adapter_param_block {
        IEEE_VENDOR_ID: u32 = (0xc8, 24);
        VSD_VENDOR_ID: u16 = (0xf0, 16);
    }, nested {
        VSD_CONTD_PSID = 0x780;
    }

    AccessRegisterIn[0x10] = access_register_in {
        REGISTER_ID: u16 = (0x50, 16).names(register::NAMES);
    }, nested {
        REGISTER_DATA = 0x80;
    }

    PcapReg[0x14] = pcap_reg {
        LOCAL_PORT: u8 = (0x8, 8);
    }, nested {
        PORT_CAPABILITY_MASK = 0x20;
    }

    McamReg[0x48] = mcam_reg {
        ACCESS_REG_GROUP: u8 = (0x18, 8);
    }, nested {
        MNG_ACCESS_REG_CAP_MASK = 0x40;
    }

    McamAccessReg[0x10] = mcam_access_reg {
        MCQI: bool = (0x1e, 1);
        MCQS: bool = (0x1f, 1);
    }

    McqsReg[0x10] = mcqs_reg {
        LAST_INDEX_FLAG: bool = (0x0, 1);
        COMPONENT_INDEX: u16 = (0x10, 16);
        IDENTIFIER: u16 = (0x30, 16);
    }

    McqiReg[0x18] = mcqi_reg {
        COMPONENT_INDEX: u16 = (0x10, 16);
        INFO_TYPE: u8 = (0x5b, 5);
    }, nested {
        DATA = 0xc0;
    }

    McqiVersion[0x8] = mcqi_version {
        VERSION: u32 = (0x20, 32);
    }

    MadIfcIn[0x110] = mad_ifc_in {
        PORT: u8 = (0x58, 8);
    }, nested {
        MAD = 0x80;
    }

    MadIfcOut[0x110] = mad_ifc_out {}, nested {
        RESPONSE_MAD_PACKET = 0x80;
    }

    UarNumber[0x10] = alloc_uar_out | dealloc_uar_in {
        UAR: u32 = (0x48, 24);
    }

    PdNumber[0x10] = alloc_pd_out | dealloc_pd_in {
        PD: u32 = (0x48, 24);
    }

    XrcdNumber[0x10] = alloc_xrcd_out | dealloc_xrcd_in {
        XRCD: u32 = (0x48, 24);
    }

    EqNumber[0x10] = create_eq_out | destroy_eq_in {
        EQ_NUMBER: u8 = (0x58, 8);
    }

    CqNumber[0x10] = create_cq_out | destroy_cq_in | query_cq_in {
        CQN: u32 = (0x48, 24);
    }

    QpNumber[0x10] = create_qp_out | destroy_qp_in | query_qp_in | qp_2err_in | qp_2rst_in {
        QPN: u32 = (0x48, 24);
    }

    MkeyNumber[0x10] = create_mkey_out | destroy_mkey_in | query_mkey_in {
        MKEY_INDEX: u32 = (0x48, 24);
    }

    RmpNumber[0x10] = create_rmp_out | destroy_rmp_in | query_rmp_in {
        RMPN: u32 = (0x48, 24);
    }

    XrcSrqNumber[0x10] = create_xrc_srq_out | destroy_xrc_srq_in | query_xrc_srq_in {
        XRC_SRQN: u32 = (0x48, 24);
    }

    CreateEqIn[0x110] = create_eq_in {}, nested {
        EQ_CONTEXT_ENTRY = 0x80;
        EVENT_BITMASK = 0x2c0;
        PAS = 0x880;
    }

    CqUmemIn[0x110] = create_cq_in | modify_cq_in {
        CQ_UMEM_VALID: bool = (0x2e0, 1);
    }

    CqBox[0x110] = create_cq_in | query_cq_out {}, nested {
        CQ_CONTEXT = 0x80;
        PAS = 0x880;
    }

    ModifyCqIn[0x110] = modify_cq_in {
        CQN: u32 = (0x48, 24);
        MODIFY_FIELD_SELECT_RESIZE_FIELD_SELECT: u32 = (0x60, 32);
    }, nested {
        CQ_CONTEXT = 0x80;
    }

    QpBox[0x110] = create_qp_in | query_qp_out {}, nested {
        QPC = 0xc0;
    }

    CreateQpIn[0x110] = create_qp_in {
        WQ_UMEM_OFFSET: u64 = (0x800, 64);
        WQ_UMEM_ID: u32 = (0x840, 32);
        WQ_UMEM_VALID: bool = (0x860, 1);
    }, nested {
        QPC = 0xc0;
        PAS = 0x880;
    }

    ModifyQpIn[0x110] = rst2init_qp_in | init2init_qp_in | init2rtr_qp_in | rtr2rts_qp_in | rts2rts_qp_in | sqerr2rts_qp_in | sqd2rts_qp_in {
        QPN: u32 = (0x48, 24);
        OPT_PARAM_MASK: u32 = (0x80, 32);
    }, nested {
        QPC = 0xc0;
    }

    CreateMkeyIn[0x110] = create_mkey_in {
        /// The pages have their permission bits.
        PG_ACCESS: bool = (0x60, 1);
        MKEY_UMEM_VALID: bool = (0x61, 1);
        TRANSLATIONS_OCTWORD_ACTUAL_SIZE: u32 = (0x300, 32);
    }, nested {
        MEMORY_KEY_MKEY_ENTRY = 0x80;
        KLM_PAS_MTT = 0x880;
    }

    QueryMkeyOut[0x110] = query_mkey_out {}, nested {
        MEMORY_KEY_MKEY_ENTRY = 0x80;
        BSF0_KLM0_PAS_MTT0_1 = 0x880;
    }

    SpecialContextsOut[0x20] = query_special_contexts_out {
        NULL_MKEY: u32 = (0x80, 32);
    }

    PageFaultResumeIn[0x10] = page_fault_resume_in {}, nested {
        PAGE_FAULT_INFO = 0x40;
    }

    PageFaultInfo[0x8] = trans_page_fault_info {
        ERROR: bool = (0x0, 1);
        PAGE_FAULT_TYPE: FaultType = (0x5, 3);
        WQ_NUMBER: u32 = (0x8, 24);
        FAULT_TOKEN: u32 = (0x28, 24);
    }

    AllocMemicIn[0x20] = alloc_memic_in {
        LOG_MEMIC_ADDR_ALIGNMENT: u8 = (0x78, 8);
        RANGE_START_ADDR: u64 = (0x80, 64);
        RANGE_SIZE: u32 = (0xc0, 32);
        MEMIC_SIZE: u32 = (0xe0, 32);
    }

    AllocMemicOut[0x10] = alloc_memic_out {
        MEMIC_START_ADDR: u64 = (0x40, 64);
    }

    DeallocMemicIn[0x20] = dealloc_memic_in {
        MEMIC_START_ADDR: u64 = (0x80, 64);
        MEMIC_SIZE: u32 = (0xc0, 32);
    }

    CreatePsvIn[0x10] = create_psv_in {
        NUM_PSV: u8 = (0x40, 4);
        PD: u32 = (0x48, 24);
    }

    CreatePsvOut[0x20] = create_psv_out {
        PSV0_INDEX: u32 = (0x88, 24);
        PSV1_INDEX: u32 = (0xa8, 24);
        PSV2_INDEX: u32 = (0xc8, 24);
        PSV3_INDEX: u32 = (0xe8, 24);
    }

    PsvNumber[0x10] = destroy_psv_in {
        PSVN: u32 = (0x48, 24);
    }

    DctBox[0x80] = create_dct_in | query_dct_out {}, nested {
        DCT_CONTEXT_ENTRY = 0x80;
    }

    DctNumber[0x10] = create_dct_out | drain_dct_in | destroy_dct_in | query_dct_in {
        DCTN: u32 = (0x48, 24);
    }

    XrqBox[0x150] = create_xrq_in | query_xrq_out {}, nested {
        XRQ_CONTEXT = 0x80;
    }

    XrqNumber[0x10] = create_xrq_out | destroy_xrq_in | query_xrq_in {
        XRQN: u32 = (0x48, 24);
    }

    ArmRqIn[0x10] = arm_rq_in {
        SRQ_NUMBER: u32 = (0x48, 24);
        LWM: u16 = (0x70, 16);
    }

    UctxNumber[0x10] = create_uctx_out | destroy_uctx_in {
        UID: u16 = (0x50, 16);
    }

    CreateUctxIn[0x14] = create_uctx_in {}, nested {
        UCTX = 0x80;
    }

    Uctx[0x4] = uctx {
        /// As `uctx_cap`.
        CAP: u32 = (0x0, 32);
    }

    CreateUmemIn[0x30] = create_umem_in {}, nested {
        UMEM = 0x80;
    }

    UmemNumber[0x10] = create_umem_out | destroy_umem_in {
        UMEM_ID: u32 = (0x48, 24);
    }

    CreateRmpIn[0x110] = create_rmp_in {}, nested {
        CTX = 0x100;
    }

    ModifyRmpIn[0x110] = modify_rmp_in {
        RMPN: u32 = (0x48, 24);
        /// Bit 0 selects the limit.
        BITMASK: u64 = (0x80, 64);
    }, nested {
        CTX = 0x100;
    }

    QueryRmpOut[0x110] = query_rmp_out {}, nested {
        RMP_CONTEXT = 0x100;
    }

    XrcSrqBox[0x110] = create_xrc_srq_in | query_xrc_srq_out {}, nested {
        XRC_SRQ_CONTEXT_ENTRY = 0x80;
        PAS = 0x880;
    }

    ArmXrcSrqIn[0x10] = arm_xrc_srq_in {
        XRC_SRQN: u32 = (0x48, 24);
        LWM: u16 = (0x70, 16);
    }

    CounterSetNumber[0x10] = alloc_q_counter_out | dealloc_q_counter_in {
        COUNTER_SET_ID: u8 = (0x58, 8);
    }

    QueryQCounterIn[0x20] = query_q_counter_in {
        CLEAR: bool = (0xc0, 1);
        COUNTER_SET_ID: u8 = (0xf8, 8);
    }

    QCounters[0x100] = query_q_counter_out {
        RX_WRITE_REQUESTS: u32 = (0x80, 32);
        RX_READ_REQUESTS: u32 = (0xc0, 32);
        RX_ATOMIC_REQUESTS: u32 = (0x100, 32);
        OUT_OF_BUFFER: u32 = (0x180, 32);
        OUT_OF_SEQUENCE: u32 = (0x1c0, 32);
        DUPLICATE_REQUEST: u32 = (0x200, 32);
        RNR_NAK_RETRY_ERR: u32 = (0x240, 32);
        PACKET_SEQ_ERR: u32 = (0x280, 32);
        IMPLIED_NAK_SEQ_ERR: u32 = (0x2c0, 32);
        LOCAL_ACK_TIMEOUT_ERR: u32 = (0x300, 32);
        REQ_RNR_RETRIES_EXCEEDED: u32 = (0x380, 32);
        RESP_LOCAL_LENGTH_ERROR: u32 = (0x3c0, 32);
        RESP_CQE_ERROR: u32 = (0x480, 32);
        REQ_CQE_ERROR: u32 = (0x4a0, 32);
        REQ_REMOTE_INVALID_REQUEST: u32 = (0x500, 32);
        RESP_REMOTE_INVALID_REQUEST: u32 = (0x520, 32);
        REQ_REMOTE_ACCESS_ERRORS: u32 = (0x540, 32);
        RESP_REMOTE_ACCESS_ERRORS: u32 = (0x560, 32);
        REQ_TRANSPORT_RETRIES_EXCEEDED: u32 = (0x5a0, 32);
        RESP_CQE_FLUSH_ERROR: u32 = (0x5e0, 32);
        REQ_CQE_FLUSH_ERROR: u32 = (0x600, 32);
    }

    McgIn[0x20] = attach_to_mcg_in | detach_from_mcg_in {
        QPN: u32 = (0x48, 24);
    }, nested {
        MULTICAST_GID = 0x80;
    }
}

/// `driver.h`, `MLX5_REG_*`: what ACCESS_REG reaches.
pub mod register {
    pub const PCAP: u16 = 0x5001;
    pub const PMLP: u16 = 0x5002;
    pub const PMTU: u16 = 0x5003;
    pub const PTYS: u16 = 0x5004;
    pub const PAOS: u16 = 0x5006;
    pub const PFCC: u16 = 0x5007;
    pub const PPCNT: u16 = 0x5008;
    pub const PVLC: u16 = 0x500f;
    pub const NODE_DESC: u16 = 0x6001;
    pub const HOST_ENDIANNESS: u16 = 0x7004;
    pub const MCIA: u16 = 0x9014;
    pub const MCQS: u16 = 0x9060;
    pub const MCQI: u16 = 0x9061;
    pub const MCAM: u16 = 0x907f;
    pub const DTOR: u16 = 0xc00e;

    pub(super) const NAMES: crate::layout::Names = &[
        ("PCAP", PCAP as u64),
        ("PMLP", PMLP as u64),
        ("PMTU", PMTU as u64),
        ("PTYS", PTYS as u64),
        ("PAOS", PAOS as u64),
        ("PFCC", PFCC as u64),
        ("PPCNT", PPCNT as u64),
        ("PVLC", PVLC as u64),
        ("NODE_DESC", NODE_DESC as u64),
        ("HOST_ENDIANNESS", HOST_ENDIANNESS as u64),
        ("MCIA", MCIA as u64),
        ("MCQS", MCQS as u64),
        ("MCQI", MCQI as u64),
        ("MCAM", MCAM as u64),
        ("DTOR", DTOR as u64),
    ];
}
