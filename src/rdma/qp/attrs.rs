//! A QP's attributes (11.2.4), which a card decodes from its own context after each transition.

use crate::ib::{Cqn, Gid, Headers, Lid, Mac, Mtu, Pd, Qpn, Srqn, Transport, Xrcd};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Rc,
    Uc,
    Xrc,
    /// It names its peer in each WQE.
    DcInitiator,
    /// It has no send queue, and answers any initiator that has its key.
    DcTarget,
    Ud,
    /// QP0 or QP1. Packets reach it only through [`Adapter::special_qp`](crate::rdma::Adapter::special_qp).
    Management,
    /// It sends and receives whole Ethernet frames.
    Raw,
}

impl Service {
    #[inline(always)]
    pub fn transport(self) -> Transport {
        match self {
            Self::Rc => Transport::Rc,
            Self::Uc => Transport::Uc,
            Self::Xrc => Transport::Xrc,
            Self::DcInitiator | Self::DcTarget => Transport::Dc,
            Self::Ud | Self::Management | Self::Raw => Transport::Ud,
        }
    }
}

/// An address vector (11.2.2.1).
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Address {
    pub dlid: Lid,
    pub sl: u8,
    /// Which of the port's LIDs is the source.
    pub path_bits: u8,
    /// On Ethernet there is always one. The rest is for the GRH.
    pub has_grh: bool,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub tclass_flow_label: u32,
    pub dgid: Gid,
    /// On Ethernet: the next hop, and RoCE v2's source port if the driver has chosen one.
    pub dmac: Mac,
    pub udp_port: u16,
}

impl Address {
    /// Whether a packet has come from where this address leads (9.6.1.5). Ethernet has no LIDs.
    #[inline(always)]
    pub fn is_source_of(&self, headers: &Headers) -> bool {
        let has_gid = headers.grh.as_ref().map(|grh| grh.sgid() == self.dgid);
        match headers.eth {
            Some(_) => has_gid == Some(true),
            None => headers.lrh.slid == self.dlid && (!self.has_grh || has_gid != Some(false)),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Path {
    /// From 1 to [`MAX_PORTS`](crate::rdma::MAX_PORTS), whatever the guest says.
    pub port: u8,
    pub pkey_index: u8,
    /// The exponent of the timeout, or 0 for none.
    pub ack_timeout: u8,
    pub address: Address,
}

/// What a QP does with the tags that start its messages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TagMatching {
    Off,
    /// It looks for each in its SRQ's list.
    Eager,
    /// It also fetches the data of a rendezvous. It has no send queue then.
    Rendezvous,
}

#[derive(Clone, Copy)]
pub struct QpAttrs {
    pub service: Service,
    pub pd: Pd,
    /// The page that its doorbell is in.
    pub uar: u32,
    /// The CQs and the SRQ must not change while the QP is in its table.
    pub send_cq: Cqn,
    pub receive_cq: Cqn,
    pub srq: Option<Srqn>,
    pub xrcd: Xrcd,
    pub path: Path,
    pub mtu: Mtu,
    /// Of what it sends. At most 31.
    pub log_max_message: u8,
    pub remote_qpn: Qpn,
    /// What its datagrams give as their source. A management QP that says 0 sends SMPs.
    pub source_qpn: Qpn,
    pub qkey: u32,
    pub remote_read: bool,
    pub remote_write: bool,
    pub remote_atomic: bool,
    /// Whether it may use the key that stands for physical addresses.
    pub reserved_lkey: bool,
    pub retry: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
    /// How many reads and atomics it may have outstanding, and how many it answers at once. At least 1.
    pub max_reads: u8,
    pub read_resources: u8,
    /// QPs with the same number here belong to one network interface.
    pub interface: u8,
    /// It does not hear multicast that its own interface has sent.
    pub ignores_own_interface: bool,
    pub tag_matching: TagMatching,
}

impl QpAttrs {
    #[inline]
    pub fn hears_multicast_from(&self, interface: u8) -> bool {
        !self.ignores_own_interface || self.interface != interface
    }
}
