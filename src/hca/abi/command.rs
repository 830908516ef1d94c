//! The host command register.

use open_enum::open_enum;

use crate::ib::layout::{layout, values};

values!(Opcode, Status);

/// `cmd.h`.
#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u16)]
pub enum Opcode {
    QueryDevCap = 0x03,
    QueryFw = 0x04,
    QueryAdapter = 0x06,
    InitHca = 0x07,
    CloseHca = 0x08,
    InitPort = 0x09,
    ClosePort = 0x0a,
    QueryHca = 0x0b,
    SetPort = 0x0c,
    Sw2HwMpt = 0x0d,
    Hw2SwMpt = 0x0f,
    MapEq = 0x12,
    Sw2HwEq = 0x13,
    Hw2SwEq = 0x14,
    Sw2HwCq = 0x16,
    Hw2SwCq = 0x17,
    Rst2InitQp = 0x19,
    Init2RtrQp = 0x1a,
    Rtr2RtsQp = 0x1b,
    Rts2RtsQp = 0x1c,
    SqErr2RtsQp = 0x1d,
    ToErrQp = 0x1e,
    Rts2SqdQp = 0x1f,
    Sqd2RtsQp = 0x20,
    ToRstQp = 0x21,
    QueryQp = 0x22,
    ConfSpecialQp = 0x23,
    MadIfc = 0x24,
    ReadMcg = 0x25,
    WriteMcg = 0x26,
    MgidHash = 0x27,
    ModifyCq = 0x2c,
    Init2InitQp = 0x2d,
    SyncTpt = 0x2f,
    DiagRprt = 0x30,
    Nop = 0x31,
    ModStatCfg = 0x34,
    Sw2HwSrq = 0x35,
    Hw2SwSrq = 0x36,
    QuerySrq = 0x37,
    Sqd2SqdQp = 0x38,
    ArmSrq = 0x40,
    QueryPort = 0x43,
    QueryIfStat = 0x54,
    SetNode = 0x5a,
    FlowAttach = 0x65,
    FlowDetach = 0x66,
    RunFw = 0xff6,
    UnmapIcm = 0xff9,
    MapIcm = 0xffa,
    UnmapIcmAux = 0xffb,
    MapIcmAux = 0xffc,
    SetIcmSize = 0xffd,
    UnmapFa = 0xffe,
    MapFa = 0xfff,
}

/// `cmd.c`, `CMD_STAT_*`. Which check gives which is mostly inferred from the names.
#[open_enum]
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Status {
    Success = 0x00,
    InternalErr = 0x01,
    BadOp = 0x02,
    BadParam = 0x03,
    BadSysState = 0x04,
    BadResource = 0x05,
    ExceedLim = 0x08,
    BadResState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    RegBound = 0x21,
    BadPkt = 0x30,
    BadSize = 0x40,
}

layout! {
    /// `cmd.c`, `mlx4_cmd_post`.
    Hcr[28] {
        IN_PARAM: u64 = at(0x00);
        /// A mailbox is aligned, so a context's owner rides in the low byte.
        FUNCTION: u8 = at(0x07);
        IN_MODIFIER: u32 = at(0x08);
        /// The part of the modifier that names a QP, CQ or SRQ.
        NUMBER: u32 = wide(0x09, 3);
        /// The part that names a port, an EQ or a counter.
        INDEX: u8 = at(0x0b);
        /// Unmap for MAP_EQ, event wanted for RTS2SQD, reset for QUERY_IF_STAT.
        FLAG: bool = byte(0x08, 7, 7);
        /// MAD_IFC only.
        SLID: u16 = at(0x08);
        /// MOD_STAT_CFG only.
        CONFIG_PORT: u8 = at(0x0a);
        OUT_PARAM: u64 = at(0x0c);
        TOKEN: u16 = at(0x14);
        STATUS: Status = at(0x18);
        GO: bool = word(0x18, 23, 23);
        EVENT: bool = word(0x18, 22, 22);
        OP_MODIFIER: u8 = word(0x18, 15, 12);
        OPCODE: Opcode = word(0x18, 11, 0);
    }
}
