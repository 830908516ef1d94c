//! What the card writes into event and completion queues. Bit 0 of the last byte is the owner bit.

use super::WqeOpcode;
use crate::ib::{Lid, Syndrome};
use crate::layout::{Names, Value, codes, layout};

codes! {
    /// `device.h`, `enum mlx5_event`.
    EventType: u8 {
        Completion = 0x00 "COMP",
        PathMigrated = 0x01 "PATH_MIG",
        CommunicationEstablished = 0x02 "COMM_EST",
        SqDrained = 0x03 "SQ_DRAINED",
        CqError = 0x04 "CQ_ERROR",
        QpFatal = 0x05 "WQ_CATAS_ERROR",
        PathMigrationFailed = 0x07 "PATH_MIG_FAILED",
        PortChange = 0x09 "PORT_CHANGE",
        Command = 0x0a "CMD",
        PageRequest = 0x0b "PAGE_REQUEST",
        PageFault = 0x0c "PAGE_FAULT",
        VportChange = 0x0d "NIC_VPORT_CHANGE",
        InvalidRequest = 0x10 "WQ_INVAL_REQ_ERROR",
        AccessError = 0x11 "WQ_ACCESS_ERROR",
        SrqFatal = 0x12 "SRQ_CATAS_ERROR",
        LastWqeReached = 0x13 "SRQ_LAST_WQE",
        SrqLimit = 0x14 "SRQ_RQ_LIMIT",
        DctDrained = 0x1c "DCT_DRAINED",
    }

    /// `device.h`, `MLX5_PFAULT_SUBTYPE_*`: whether the driver finds the pages in a WQE or in the event.
    FaultSubtype: u8 {
        Wqe = 0 "WQE",
        Rdma = 1 "RDMA",
    }

    /// `device.h`, `MLX5_WQE_PF_TYPE_*`, and `qp.h`, `MLX5_PFAULT_*`. Bit 0 is set for a requester.
    FaultType: u8 {
        Srq = 0 "RMP",
        Gather = 1 "REQ_SEND_OR_WRITE",
        Receive = 2 "RESP",
        Scatter = 3 "REQ_READ_OR_ATOMIC",
        RemoteRead = 4 "RDMA_READ",
        RemoteWrite = 6 "RDMA_WRITE",
    }

    /// rdma-core's `cq.c`, `MLX5_CQE_APP_OP_TM_*`.
    TagOutcome: u8 {
        Consumed = 0x1 "CONSUMED",
        Expected = 0x2 "EXPECTED",
        Unexpected = 0x3 "UNEXPECTED",
        NoTag = 0x4 "NO_TAG",
        Append = 0x5 "APPEND",
        Remove = 0x6 "REMOVE",
        Noop = 0x7 "NOOP",
        ConsumedMessage = 0xa "CONSUMED_MSG",
        ConsumedSoftRendezvous = 0xb "CONSUMED_MSG_SW_RDNV",
        Cancelled = 0xc "MSG_COMPLETION_CANCELED",
    }

    /// `cq.c`, `get_sig_err_item`: the part of a protection field that is wrong.
    SignatureError: u16 {
        RefTag = 0x0800 "REFTAG_ERR",
        AppTag = 0x1000 "APPTAG_ERR",
        Guard = 0x2000 "GUARD_ERR",
    }

    /// `device.h`, `MLX5_PORT_CHANGE_SUBTYPE_*`.
    PortChange: u8 {
        Down = 1 "DOWN",
        Active = 4 "ACTIVE",
        Lid = 6 "LID",
        Pkey = 7 "PKEY",
        Guid = 8 "GUID",
        ClientReregister = 9 "CLIENT_REREG",
    }

    /// `cq.h`, `MLX5_CQE_*`.
    CqeOpcode: u8 {
        Sent = 0 "REQ",
        WriteWithImmediate = 1 "RESP_WR_IMM",
        Send = 2 "RESP_SEND",
        SendWithImmediate = 3 "RESP_SEND_IMM",
        SendWithInvalidate = 4 "RESP_SEND_INV",
        Resize = 5 "RESIZE_CQ",
        /// Of tag matching alone.
        NoPacket = 6 "NO_PACKET",
        SignatureError = 12 "SIG_ERR",
        SendError = 13 "REQ_ERR",
        ReceiveError = 14 "RESP_ERR",
        Invalid = 15 "INVALID",
    }
}

layout! {
    /// `device.h`, `struct mlx5_eqe`.
    Eqe[64] {
        TYPE: EventType = at(0x01);
        SUB_TYPE: PortChange = at(0x03);
        /// A bit for each slot whose command is done.
        VECTOR: u32 = at(0x20);
        /// The driver reads the CQN of a CQ error from here.
        CQN: u32 = wide(0x21, 3);
        /// Whose pages, and how many. A negative count offers them back.
        FUNC_ID: u16 = at(0x22);
        NUM_PAGES: u32 = at(0x24);
        /// Whose addresses have changed.
        VPORT_NUM: u16 = at(0x22);
        /// What kind of queue has the `number`.
        QUEUE_TYPE: u8 = at(0x34).names(&[("QP", 0), ("RQ", 1), ("SQ", 2)]);
        PORT: u8 = byte(0x28, 7, 4);
        /// Why a CQ failed.
        SYNDROME: u8 = at(0x2b).cases(&[("CQ_ERROR", Eqe::CQ_ERRORS)]);
        /// From here on, `struct mlx5_eqe_page_fault`.
        FAULT: FaultSubtype = at(0x03);
        FAULT_TYPE: FaultType = at(0x38);
        WQE_INDEX: u32 = wide(0x26, 2);
        /// Of a fault in a WQE. The other kind has it as its `number`. The model makes it the QP's number.
        TOKEN: u32 = at(0x2c);
        R_KEY: u32 = at(0x24);
        RDMA_OP_LEN: u32 = at(0x2c);
        RDMA_VA: u64 = at(0x30);
        /// Of the QP or the SRQ, or of the CQ that has a completion.
        NUMBER: u32 = wide(0x39, 3);
    }

    /// `device.h`: `struct mlx5_cqe64`, with `struct mlx5_err_cqe` over it.
    Cqe[64] {
        /// The path bits of the destination LID.
        ML_PATH: u8 = at(0x11);
        SLID: Lid = at(0x16);
        GRH: bool = word(0x18, 28, 28);
        SL: u8 = word(0x18, 27, 24);
        SOURCE_QPN: u32 = wide(0x19, 3);
        /// The card has found these checksums of an IPoIB datagram good.
        L4_OK: bool = byte(0x1c, 2, 2);
        L3_OK: bool = byte(0x1c, 1, 1);
        /// The user index of the QP or the XRC SRQ.
        SRQN: u32 = wide(0x21, 3);
        /// Immediate data, the invalidated key, or on QP1 the P_Key.
        IMMEDIATE: u32 = at(0x24);
        BYTE_CNT: u32 = at(0x2c);
        TIMESTAMP: u64 = at(0x30);
        VENDOR_SYNDROME: u8 = at(0x36);
        SYNDROME: Syndrome = at(0x37);
        /// Of the send WQE.
        WQE_OPCODE: u8 = at(0x38).cases(&[("send", WqeOpcode::NAMES)]);
        QPN: u32 = wide(0x39, 3);
        WQE_COUNTER: u32 = wide(0x3c, 2);
        OPCODE: CqeOpcode = byte(0x3f, 7, 4);
        /// For RoCE: 0 is v1, 1 is IPv6 and 2 is IPv4.
        ROCE_L3_TYPE: u8 = word(0x18, 25, 24);
        /// There was a VLAN tag, and it is here and not in the buffer.
        VLAN_STRIPPED: bool = byte(0x1d, 0, 0);
        VLAN_INFO: u16 = at(0x1e);
        /// From here on, an RQ's. That of a striding one has its first stride as `wqe_counter`.
        WQE_ID: u32 = wide(0x02, 2);
        RSS_HASH_RESULT: u32 = at(0x0c);
        RSS_HASH_TYPE: u8 = at(0x10);
        CHECK_SUM: u16 = at(0x14);
        L2_OK: bool = byte(0x1c, 0, 0);
        IP_FRAG: bool = byte(0x1d, 7, 7);
        L4_HDR_TYPE: u8 = byte(0x1d, 6, 4).names(&[("TCP", 1), ("UDP", 2), ("TCP_ACK", 3), ("TCP_ACK_AND_DATA", 4)]);
        L3_HDR_TYPE: u8 = byte(0x1d, 3, 2).names(&[("IPV6", 1), ("IPV4", 2)]);
        FILLER: bool = word(0x2c, 31, 31);
        STRIDES: u32 = word(0x2c, 30, 16);
        FRAME_BYTES: u32 = word(0x2c, 15, 0);
        FLOW_TAG: u32 = wide(0x39, 3);
        /// From here on, rdma-core's fields for tag matching. A message's own header lies over the first two.
        SUCCESS: bool = byte(0x00, 7, 7);
        HW_PHASE_CNT: u16 = at(0x04);
        TAG: u64 = at(0x08);
        APP: u8 = at(0x28);
        APP_OP: TagOutcome = at(0x29);
        /// The index of the tag.
        APP_INFO: u32 = wide(0x2a, 2);
        /// From here on, `struct mlx5_sig_err_cqe`. What is expected is what the protection field says.
        EXPECTED_TRANS_SIG: u32 = at(0x10);
        ACTUAL_TRANS_SIG: u32 = at(0x14);
        EXPECTED_REFTAG: u32 = at(0x18);
        ACTUAL_REFTAG: u32 = at(0x1c);
        SIG_SYNDROME: SignatureError = at(0x20);
        DOMAIN: u8 = at(0x23).names(&[("WIRE", 0), ("MEMORY", 1)]);
        MKEY: u32 = at(0x24);
        ERR_OFFSET: u64 = at(0x28);
    }
}

impl Eqe {
    pub const CQ_OVERRUN: u8 = 1;
    pub const CQ_ACCESS_VIOLATION: u8 = 2;
    const CQ_ERRORS: Names = &[
        ("OVERRUN", Self::CQ_OVERRUN as u64),
        ("ACCESS_VIOLATION", Self::CQ_ACCESS_VIOLATION as u64),
    ];
}
