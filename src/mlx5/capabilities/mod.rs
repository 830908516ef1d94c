//! What QUERY_HCA_CAP answers, and what a profile chooses of it: its `[limits]` and `[caps]` tables.

pub mod ethernet;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use toml::Table;

use super::Mlx5;
use super::bar::{LOG_UARS, LOG_VF_UARS};
use super::ifc::{AtomicCaps, DevxHcaCap, HcaCap, OdpCaps, OdpService, Opcode};
use super::mkey::{LOG_MAX_PIECES, MAX_INDIRECTION};
use crate::layout::{Code, Layout};
use crate::pci::Function;
use crate::rdma::Link;

/// What a function's capabilities depend on, beside the profile's tables.
#[derive(Clone, Copy)]
pub struct FunctionKind {
    pub function: Function,
    pub link: Link,
    /// The card offers some.
    pub has_vfs: bool,
}

impl FunctionKind {
    pub fn is_pf(self) -> bool {
        self.function == Function::PF
    }
}

impl Mlx5 {
    pub(super) fn kind_of(&self, function: Function) -> FunctionKind {
        FunctionKind {
            function,
            link: self.link,
            has_vfs: self.vhcas.vfs() > 0,
        }
    }
}

macro_rules! limits {
    ($($name:ident: $ty:ty = $field:ident, $range:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
        pub struct Limits {
            $(pub $name: $ty,)*
            /// Of the initialisation segment, in seconds. With 0 the card sets no timeouts.
            cmd_exec_to: u16,
            /// These three are in the capabilities of an Ethernet port.
            pub max_ft_level: u8,
            pub log_max_ft_size: u8,
            pub roce_address_table_size: u16,
        }

        impl Limits {
            fn advertise(&self, reply: &mut HcaCap) {
                $(reply.set(HcaCap::$field, self.$name);)*
            }

            fn ranges(&self) -> Vec<(&'static str, u64, RangeInclusive<u64>)> {
                vec![
                    $((stringify!($name), self.$name.into(), $range),)*
                    ("log_max_ft_size", self.log_max_ft_size.into(), 0..=24),
                    ("roce_address_table_size", self.roce_address_table_size.into(), 0..=256),
                ]
            }
        }
    };
}

macro_rules! flags {
    ($($name:ident = $field:ident;)*) => {
        /// Only what the model implements has a name here.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
        pub(super) struct Flags {
            $(pub $name: bool,)*
            /// From here on, they count only for an Ethernet port.
            pub roce: bool,
            pub striding_rq: bool,
            pub enhanced_multi_pkt_send_wqe: bool,
            pub eswitch_manager: bool,
        }

        impl Flags {
            fn advertise(&self, reply: &mut HcaCap) {
                $(reply.set(HcaCap::$field, self.$name);)*
            }
        }
    };
}

limits! {
    log_max_qp: u8 = LOG_MAX_QP, 0..=24;
    log_max_qp_sz: u8 = LOG_MAX_QP_SZ, 0..=15;
    log_max_cq: u8 = LOG_MAX_CQ, 0..=24;
    log_max_cq_sz: u8 = LOG_MAX_CQ_SZ, 0..=22;
    log_max_srq: u8 = LOG_MAX_SRQ, 0..=24;
    log_max_srq_sz: u8 = LOG_MAX_SRQ_SZ, 0..=15;
    log_max_eq: u8 = LOG_MAX_EQ, 0..=8;
    log_max_eq_sz: u8 = LOG_MAX_EQ_SZ, 0..=22;
    log_max_mkey: u8 = LOG_MAX_MKEY, 0..=24;
    log_max_klm_list_size: u8 = LOG_MAX_KLM_LIST_SIZE, 0..=LOG_MAX_PIECES.into();
    log_max_pd: u8 = LOG_MAX_PD, 0..=24;
    log_max_xrcd: u8 = LOG_MAX_XRCD, 0..=24;
    log_max_mcg: u8 = LOG_MAX_MCG, 0..=24;
    max_qp_mcg: u32 = MAX_QP_MCG, 0..=1024;
    log_max_ra_req_qp: u8 = LOG_MAX_RA_REQ_QP, 0..=7;
    log_max_ra_res_qp: u8 = LOG_MAX_RA_RES_QP, 0..=7;
    log_max_ra_req_dc: u8 = LOG_MAX_RA_REQ_DC, 0..=7;
    log_max_ra_res_dc: u8 = LOG_MAX_RA_RES_DC, 0..=4;
    log_max_msg: u8 = LOG_MAX_MSG, 12..=31;
    max_wqe_sz_sq: u16 = MAX_WQE_SZ_SQ, 0..=1024;
    max_wqe_sz_rq: u16 = MAX_WQE_SZ_RQ, 0..=512;
    max_sgl_for_optimized_performance: u8 = MAX_SGL_FOR_OPTIMIZED_PERFORMANCE, 0..=255;
    max_qp_cnt: u16 = MAX_QP_CNT, 0..=255;
    local_ca_ack_delay: u8 = LOCAL_CA_ACK_DELAY, 0..=31;
    log_max_uctx: u8 = LOG_MAX_UCTX, 0..=15;
    log_max_umem: u8 = LOG_MAX_UMEM, 0..=24;
    log_tag_matching_list_sz: u8 = LOG_TAG_MATCHING_LIST_SZ, 0..=10;
}

flags! {
    rc = RC;
    uc = UC;
    ud = UD;
    xrc = XRC;
    atomic = ATOMIC;
    apm = APM;
    block_lb_mc = BLOCK_LB_MC;
    ipoib_basic_offloads = IPOIB_BASIC_OFFLOADS;
    pkv = PKV;
    qkv = QKV;
    set_deth_sqpn = SET_DETH_SQPN;
    cq_oi = CQ_OI;
    cq_resize = CQ_RESIZE;
    cq_moderation = CQ_MODERATION;
    imaicl = IMAICL;
    umr_extended_translation_offset = UMR_EXTENDED_TRANSLATION_OFFSET;
    umr_modify_entity_size_disabled = UMR_MODIFY_ENTITY_SIZE_DISABLED;
    out_of_seq_cnt = OUT_OF_SEQ_CNT;
    retransmission_q_counters = RETRANSMISSION_Q_COUNTERS;
    enhanced_error_q_counters = ENHANCED_ERROR_Q_COUNTERS;
    rts2rts_qp_counters_set_id = RTS2RTS_QP_COUNTERS_SET_ID;
    fast_teardown = FAST_TEARDOWN;
    compact_address_vector = COMPACT_ADDRESS_VECTOR;
    device_memory = DEVICE_MEMORY;
    pg = PG;
    fixed_buffer_size = FIXED_BUFFER_SIZE;
    null_mkey = NULL_MKEY;
    dct = DCT;
    sho = SHO;
    drain_sigerr = DRAIN_SIGERR;
    tag_matching = TAG_MATCHING;
    rndv_offload_rc = RNDV_OFFLOAD_RC;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Capabilities {
    pub(super) limits: Limits,
    pub(super) caps: Flags,
}

impl Capabilities {
    pub fn to_table(self) -> Table {
        Table::try_from(self).expect("a profile has only TOML's types")
    }

    pub fn cmd_exec_to(&self) -> u16 {
        self.limits.cmd_exec_to
    }

    pub fn set_cmd_exec_to(&mut self, seconds: u16) {
        self.limits.cmd_exec_to = seconds;
    }

    /// Each limit's name, value and allowed range.
    pub fn ranges(&self) -> Vec<(&'static str, u64, RangeInclusive<u64>)> {
        self.limits.ranges()
    }

    /// Whether the card has the command. A profile that takes a feature away takes what starts it too.
    pub(super) fn offers(&self, opcode: Opcode, kind: FunctionKind) -> bool {
        match opcode {
            _ if ethernet::is_for_ethernet(opcode) => self.offers_on_ethernet(opcode, kind),
            Opcode::MadIfc => kind.is_pf() && kind.link == Link::Ib,
            Opcode::ModifyHcaVportContext | Opcode::QueryHcaVportGid => kind.link == Link::Ib,
            Opcode::AllocMemic => self.caps.device_memory && kind.is_pf(),
            Opcode::DeallocMemic => kind.is_pf(),
            Opcode::PageFaultResume => self.caps.pg,
            Opcode::CreateDct => self.caps.dct,
            Opcode::CreateUctx => self.limits.log_max_uctx > 0,
            Opcode::CreatePsv => self.caps.sho,
            // The provider addresses an XRQ's command QP by LID (`create_cmd_qp`).
            Opcode::CreateXrq => self.caps.tag_matching && kind.link == Link::Ib,
            _ => Code::of(opcode).name().is_some(),
        }
    }

    /// A port type of 0 is InfiniBand, and table sizes of 0 are 128 P_Keys and 8 GIDs.
    pub(super) fn general(&self, kind: FunctionKind, clock_mhz: u16) -> HcaCap {
        use HcaCap as C;
        let mut reply = C::default()
            .with(C::NUM_PORTS, 1)
            .with(C::MCAM_REG, true)
            .with(C::CQE_VERSION, 1)
            .with(C::LOG_PG_SZ, 12)
            .with(
                C::UAR_SZ,
                if kind.is_pf() { LOG_UARS } else { LOG_VF_UARS } - 8,
            )
            // It spaces the kernel's doorbells, though the card offers no BlueFlame.
            .with(C::LOG_BF_REG_SIZE, 9)
            .with(C::LOG_MAX_RMP, self.limits.log_max_srq)
            .with(C::LOG_MAX_XRQ, self.limits.log_max_srq)
            .with(C::LOG_MAX_MRW_SZ, 64)
            .with(C::MAX_INDIRECTION, MAX_INDIRECTION)
            .with(C::DEVICE_FREQUENCY_MHZ, clock_mhz.into())
            .with(C::DEVICE_FREQUENCY_KHZ, 1000 * u32::from(clock_mhz));
        self.limits.advertise(&mut reply);
        self.caps.advertise(&mut reply);
        reply.set(C::VHCA_ID, kind.function.0.into());
        reply.set(C::DEVICE_MEMORY, self.offers(Opcode::AllocMemic, kind));
        match kind.link {
            Link::Eth => self.advertise_ethernet(kind, &mut reply),
            Link::Ib if kind.is_pf() => reply.set(C::VPORT_GROUP_MANAGER, kind.has_vfs),
            // A VF has no MAD_IFC to ask with.
            Link::Ib => reply = reply.with(C::IB_VIRT, true).with(C::VPORT_COUNTERS, true),
        }
        let for_programs = DevxHcaCap(reply.0);
        C(for_programs
            .with(DevxHcaCap::SIGERR_DOMAIN_AND_SIG_TYPE, self.caps.sho)
            .0)
    }

    /// As on a real card: nothing on UC, and only sends on UD.
    pub(super) fn paging() -> OdpCaps {
        use {OdpCaps as C, OdpService as S};
        let sends = S::default().with(S::SEND, true);
        let others = [S::WRITE, S::READ, S::ATOMIC, S::SRQ_RECEIVE];
        let reliable = (others.into_iter()).fold(sends, |caps, field| caps.with(field, true));
        let mut reply = C::default();
        reply.put(C::RC_ODP_CAPS, &reliable.with(S::RECEIVE, true));
        reply.put(C::UD_ODP_CAPS, &sends);
        reply.put(C::XRC_ODP_CAPS, &reliable);
        reply.put(C::DC_ODP_CAPS, &reliable);
        reply
    }

    /// Both operations, plain and masked, on eight bytes.
    pub(super) fn atomic() -> AtomicCaps {
        use AtomicCaps as C;
        C::default()
            .with(C::ATOMIC_REQ_8B_ENDIANNESS_MODE, 1)
            .with(C::SUPPORTED_ATOMIC_REQ_8B_ENDIANNESS_MODE_1, true)
            .with(C::ATOMIC_OPERATIONS, 0b1111)
            .with(C::ATOMIC_SIZE_QP, 1 << 3)
            .with(C::ATOMIC_SIZE_DC, 1 << 3)
    }
}
