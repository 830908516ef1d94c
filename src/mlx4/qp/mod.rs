//! A QP's context, which the card keeps as the driver gave it, and the attributes that it stands for.

mod merge;
mod transition;

pub use transition::{initialise, next_state, transition};

use super::Mlx4;
use super::abi::{QpContext, QpPath, RssContext, ServiceType};
use crate::ib::{Cqn, Gid, Mtu, Pd, QpState, Qpn, Srqn, Xrcd};
use crate::layout::Layout;
use crate::pci::Function;
use crate::rdma::{Address, Endpoint, Path, Qp, QpAttrs, Service, TagMatching};

use QpContext as C;

pub struct StoredQp {
    /// Its state, its migration state and its counters are stale: [`query`] has the live ones.
    pub context: QpContext,
    /// An RSS QP has this in place of queues.
    pub rss: Option<Box<RssContext>>,
}

impl StoredQp {
    #[inline(always)]
    pub fn path(&self) -> QpPath {
        self.context.part(C::PRIMARY_PATH)
    }

    /// Which of the traffic counters it uses.
    #[inline(always)]
    pub fn counter(&self) -> u8 {
        self.path().get(QpPath::COUNTER_INDEX)
    }

    pub fn service(&self) -> ServiceType {
        match self.context.get(C::SERVICE) {
            ServiceType::Mlx if self.context.get(C::MTU) == C::RAW_MTU => ServiceType::Raw,
            service => service,
        }
    }

    /// The QP keeps its counter.
    pub fn migrate(&mut self) {
        let mut path: QpPath = self.context.part(C::ALTERNATE_PATH);
        path.take(&self.path(), QpPath::COUNTER_INDEX);
        self.context.put(C::PRIMARY_PATH, &path);
    }

    /// `log_max_message` is the card's limit, which holds whatever the context says.
    pub fn attrs(&self, log_max_message: u8) -> QpAttrs {
        let (context, path) = (&self.context, self.path());
        QpAttrs {
            service: match self.service() {
                ServiceType::Rc => Service::Rc,
                ServiceType::Uc => Service::Uc,
                ServiceType::Xrc => Service::Xrc,
                ServiceType::Mlx => Service::Management,
                ServiceType::Raw => Service::Raw,
                // Only a QP that went from reset straight to error can have an unknown type.
                _ => Service::Ud,
            },
            pd: Pd(context.get(C::PD)),
            uar: context.get(C::UAR),
            send_cq: Cqn(context.get(C::SEND_CQN)),
            receive_cq: Cqn(context.get(C::RECEIVE_CQN)),
            srq: context.get(C::USES_SRQ).then(|| Srqn(context.get(C::SRQN))),
            xrcd: Xrcd(context.get(C::XRCD).into()),
            path: decode_path(&path),
            mtu: Mtu::from_code(context.get(C::MTU)).unwrap_or_default(),
            log_max_message: context.get(C::LOG_MAX_MESSAGE).min(log_max_message),
            remote_qpn: Qpn(context.get(C::REMOTE_QPN)),
            source_qpn: Qpn(context.get(C::LOCAL_QPN)),
            qkey: context.get(C::QKEY),
            remote_read: context.get(C::REMOTE_READ),
            remote_write: context.get(C::REMOTE_WRITE),
            remote_atomic: context.get(C::REMOTE_ATOMIC),
            reserved_lkey: context.get(C::RESERVED_LKEY),
            retry: context.get(C::RETRY_COUNT),
            rnr_retry: context.get(C::RNR_RETRY),
            min_rnr_timer: context.get(C::MIN_RNR_TIMER),
            max_reads: 1 << context.get(C::LOG_REQUESTER_READS),
            read_resources: 1 << context.get(C::LOG_RESPONDER_READS),
            // The source check: QPs that share a counter are one interface.
            interface: self.counter(),
            ignores_own_interface: path.checks_source(),
            tag_matching: TagMatching::Off,
        }
    }

    fn into_endpoint(self, qpn: Qpn, owner: Function, log_max_message: u8) -> Endpoint<Mlx4> {
        let migration = self.context.get(C::MIGRATION);
        Endpoint::new(qpn, owner, self.attrs(log_max_message), migration, self)
    }
}

pub fn decode_path(path: &QpPath) -> Path {
    use QpPath as P;
    Path {
        port: path.port(),
        pkey_index: path.get(P::PKEY_INDEX),
        ack_timeout: path.get(P::ACK_TIMEOUT),
        address: Address {
            dlid: path.get(P::DLID),
            sl: path.get(P::SL),
            path_bits: path.get(P::PATH_BITS),
            has_grh: path.get(P::GRH),
            gid_index: path.get(P::GID_INDEX),
            hop_limit: path.get(P::HOP_LIMIT),
            tclass_flow_label: path.get(P::TCLASS_FLOW_LABEL),
            dgid: Gid {
                prefix: path.get(P::DGID_PREFIX),
                guid: path.get(P::DGID_GUID),
            },
            dmac: path.get(P::DMAC),
            udp_port: 0,
        },
    }
}

/// 2ERR_QP for a QP in reset, which so has no queues.
pub fn in_error(qpn: Qpn, owner: Function, context: QpContext) -> Qp<Mlx4> {
    let endpoint = StoredQp { context, rss: None }.into_endpoint(qpn, owner, 0);
    Qp::new(endpoint, QpState::Error, None, None)
}

/// The context with the live state and counters, for QUERY_QP.
pub fn query(qp: &Qp<Mlx4>) -> QpContext {
    let (endpoint, progress) = (&qp.endpoint, qp.progress());
    (endpoint.card.context)
        .with(C::STATE, endpoint.state())
        .with(C::MIGRATION, endpoint.migration())
        .with(C::NEXT_SEND_PSN, progress.send_psn)
        .with(C::LAST_ACKED_PSN, progress.unacked_psn.previous())
        .with(C::SQ_COUNTER, progress.sq_counter)
        .with(C::NEXT_RECEIVE_PSN, progress.receive_psn)
        .with(C::MSN, progress.msn)
        .with(C::RQ_COUNTER, progress.rq_counter.into())
}
