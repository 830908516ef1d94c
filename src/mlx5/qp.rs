//! A QP's context: what each transition takes of it, and what it means to the transport.

use super::buffer::QueueBuffer;
use super::capabilities::Limits;
use super::ifc::{
    Ads, Dctc, LOG_SEND_BLOCK, Opcode, Qpc, ReceiveType, ServiceType, Status, optpar,
};
use super::mkey::Mkeys;
use super::nic::WorkQueue;
use super::{Mlx5, PORT};
use crate::dma::DmaSpace;
use crate::ib::{Cqn, Gid, Mac, MigrationState, Mtu, Pd, QpState, Qpn, Srqn, Xrcd};
use crate::layout::Layout;
use crate::pci::Function;
use crate::rdma::{
    Address, Endpoint, Link, ObjectKind, Path, Qp, QpAttrs, ReceiveQueue, Ring, Service,
    TagMatching, Violation,
};

use Qpc as C;

/// The size of the port's P_Key table.
const PKEYS: u16 = 128;
const LOG_MAX_LSO: u8 = 17;

/// Where a command takes a QP, if it is allowed. Those into reset and error always are, and are not here.
pub fn next_state(opcode: Opcode, state: QpState) -> Option<QpState> {
    use QpState as S;
    Some(match (opcode, state) {
        (Opcode::Rst2InitQp, S::Reset) | (Opcode::Init2InitQp, S::Init) => S::Init,
        (Opcode::Init2RtrQp, S::Init) => S::Rtr,
        (Opcode::Rtr2RtsQp, S::Rtr)
        | (Opcode::Rts2RtsQp, S::Rts)
        | (Opcode::SqdRtsQp, S::SqDrained)
        | (Opcode::SqErr2RtsQp, S::SqError) => S::Rts,
        _ => return None,
    })
}

/// The bytes of the receive ring and of the send ring, which follows it in one buffer.
pub fn ring_sizes(context: &Qpc) -> (u64, u64) {
    let rq = 16 << (context.get(C::LOG_RQ_SIZE) + context.get(C::LOG_RQ_STRIDE));
    let sq = 1 << (context.get(C::LOG_SQ_SIZE) + LOG_SEND_BLOCK);
    (
        rq * u64::from(context.get(C::RQ_TYPE) == ReceiveType::Ring),
        sq * u64::from(!context.get(C::NO_SQ)),
    )
}

/// What the card keeps with a QP.
pub struct QpContext {
    qpn: Qpn,
    /// What CREATE_QP gave. A reset goes back to it.
    created: Qpc,
    current: Qpc,
    buffer: QueueBuffer,
    link: Link,
    /// Its SRQ has a list of tags.
    has_tags: bool,
    /// What CREATE_DCT gave. The rest of such a context is made from it.
    target: Option<Box<Dctc>>,
    /// Likewise for CREATE_SQ and CREATE_RQ.
    pub work_queue: Option<Box<WorkQueue>>,
    /// The send counter of the doorbell record, as last read.
    posted: u16,
}

impl QpContext {
    pub fn new(qpn: Qpn, created: Qpc, buffer: QueueBuffer, link: Link) -> Self {
        Self {
            qpn,
            created,
            current: created,
            buffer,
            link,
            has_tags: false,
            target: None,
            work_queue: None,
            posted: 0,
        }
    }

    pub fn with_tags(self, has_tags: bool) -> Self {
        Self { has_tags, ..self }
    }

    /// A QP in reset, whose rings start from their first slots.
    pub fn into_qp(mut self) -> Result<Qp<Mlx5>, Status> {
        (self.current, self.posted) = (self.created, 0);
        let Self {
            qpn,
            created,
            buffer,
            ..
        } = &self;
        let (rq_bytes, sq_bytes) = ring_sizes(created);
        let striding = self.work_queue.as_ref().and_then(|own| own.striding());
        let receive_queue = || {
            let ring = buffer.ring(
                0,
                created.get(C::LOG_RQ_SIZE),
                created.get(C::LOG_RQ_STRIDE) + 4,
            )?;
            let header = 16 * u8::from(created.get(C::WQ_SIGNATURE) || striding.is_some());
            Ok::<_, Status>(ReceiveQueue::new(
                ring,
                buffer.record(),
                header,
                ObjectKind::Qp,
                qpn.0,
            ))
        };
        let rq = (rq_bytes > 0).then(receive_queue).transpose()?;
        let send_ring = || buffer.ring(rq_bytes, created.get(C::LOG_SQ_SIZE), LOG_SEND_BLOCK);
        let sq = (sq_bytes > 0).then(send_ring).transpose()?;
        let qp = Qp::new(self.into_endpoint(), QpState::Reset, sq, rq);
        Ok(striding.into_iter().fold(qp, Qp::with_striding))
    }

    pub fn into_target(mut self, context: Dctc) -> Qp<Mlx5> {
        self.target = Some(Box::new(context));
        Qp::dc_target(self.into_endpoint(), context.get(Dctc::DC_ACCESS_KEY))
    }

    fn into_endpoint(self) -> Endpoint<Mlx5> {
        Endpoint::new(
            self.qpn,
            self.function(),
            self.attrs(),
            MigrationState::Migrated,
            self,
        )
    }

    #[inline(always)]
    pub fn function(&self) -> Function {
        self.buffer.owner()
    }

    #[inline(always)]
    pub fn link(&self) -> Link {
        self.link
    }

    pub fn is_connected(&self) -> bool {
        matches!(
            self.service(),
            ServiceType::Rc | ServiceType::Uc | ServiceType::Xrc
        )
    }

    /// For an RQ, which has no transitions to carry it.
    pub fn set_counter_set(&mut self, number: u8) {
        self.created.set(C::COUNTER_SET_ID, number);
        self.current.set(C::COUNTER_SET_ID, number);
    }

    pub fn target(&self) -> Option<&Dctc> {
        self.target.as_deref()
    }

    #[inline(always)]
    pub fn current(&self) -> &Qpc {
        &self.current
    }

    #[inline(always)]
    pub fn service(&self) -> ServiceType {
        self.current.get(C::ST)
    }

    /// Whether it does IPoIB's checksums and large sends.
    #[inline(always)]
    pub fn has_offloads(&self) -> bool {
        self.current.get(C::ULP_STATELESS_OFFLOAD_MODE) != 0
    }

    #[inline(always)]
    pub fn counter_set(&self) -> u8 {
        self.current.get(C::COUNTER_SET_ID)
    }

    /// Whether the driver has posted the WQE that starts in block `index`. A WQE has no owner bit:
    /// the second word of the doorbell record counts the blocks that are posted.
    #[inline(always)]
    pub fn is_posted(
        &mut self,
        sq: &Ring<Mkeys>,
        index: u32,
        ram: &DmaSpace,
    ) -> Result<bool, Violation> {
        let ahead = |posted: u16| u32::from(posted).wrapping_sub(index) & 0xffff;
        if !(1..=sq.size()).contains(&ahead(self.posted)) {
            self.posted = self.read_posted(ram)?;
        }
        match ahead(self.posted) {
            blocks if blocks > sq.size() => Err(Violation::SendQueueOverrun {
                qpn: self.qpn.0,
                index,
            }),
            blocks => Ok(blocks > 0),
        }
    }

    #[inline(always)]
    pub fn read_posted(&self, ram: &DmaSpace) -> Result<u16, Violation> {
        let record = self.buffer.record().wrapping_add(4);
        Ok((ram.acquire_be32(record)? & 0xffff) as u16)
    }

    /// Takes the fields that a transition always has, and the optional ones that `chosen` names. The
    /// driver leaves every other field zero (`__mlx5_ib_modify_qp`), so a context is never simply replaced.
    pub fn merge(
        &mut self,
        opcode: Opcode,
        given: &Qpc,
        mut chosen: u32,
        limits: &Limits,
    ) -> Result<(), Status> {
        let mut context = self.current;
        let new: Ads = given.part(C::PRIMARY_ADDRESS_PATH);
        let old: Ads = context.part(C::PRIMARY_ADDRESS_PATH);
        let mut path = old;
        macro_rules! take {
            ($($field:ident),*) => {{ $(context.take(given, C::$field);)* }};
        }
        match opcode {
            Opcode::Rst2InitQp => {
                take!(PD, RLKY);
                chosen |= optpar::RRE | optpar::RWE | optpar::RAE;
                chosen |= optpar::Q_KEY | optpar::PKEY_INDEX | optpar::PRI_PORT;
                chosen |= optpar::COUNTER_SET_ID;
            }
            Opcode::Init2RtrQp => {
                Mtu::from_code(given.get(C::MTU)).ok_or(Status::BadParam)?;
                take!(MTU, LOG_MSG_MAX);
                if self.is_connected() {
                    take!(REMOTE_QPN, LOG_RRA_MAX, MIN_RNR_NAK);
                    path = new.with(Ads::PKEY_INDEX, old.get(Ads::PKEY_INDEX));
                }
            }
            Opcode::Rtr2RtsQp => {
                take!(RETRY_COUNT, RNR_RETRY, LOG_SRA_MAX);
                path.take(&new, Ads::ACK_TIMEOUT);
            }
            _ => {}
        }
        let has = |bit: u32| chosen & bit != 0;
        for (bit, field) in [
            (optpar::RRE, C::RRE),
            (optpar::RWE, C::RWE),
            (optpar::RAE, C::RAE),
            (optpar::DRAIN_SIGERR, C::DRAIN_SIGERR),
        ] {
            if has(bit) {
                context.take(given, field);
            }
        }
        if has(optpar::Q_KEY) {
            take!(Q_KEY);
        }
        if has(optpar::COUNTER_SET_ID) {
            take!(COUNTER_SET_ID);
        }
        if has(optpar::RNR_TIMEOUT) {
            take!(MIN_RNR_NAK);
        }
        if has(optpar::PKEY_INDEX) {
            path.take(&new, Ads::PKEY_INDEX);
        }
        if has(optpar::PRI_PORT) {
            path.take(&new, Ads::VHCA_PORT_NUM);
        }
        let alternate =
            has(optpar::ALT_ADDR_PATH).then(|| given.part::<Ads>(C::SECONDARY_ADDRESS_PATH));
        let log_max_reads = match self.service() {
            ServiceType::Dci => limits.log_max_ra_req_dc,
            _ => limits.log_max_ra_req_qp,
        };
        if !(is_valid(&path) && alternate.as_ref().is_none_or(is_valid))
            || context.get(C::LOG_MSG_MAX) > limits.log_max_msg
            || context.get(C::LOG_SRA_MAX) > log_max_reads
            || context.get(C::LOG_RRA_MAX) > limits.log_max_ra_res_qp
        {
            return Err(Status::BadParam);
        }
        context.put(C::PRIMARY_ADDRESS_PATH, &path);
        if let Some(alternate) = alternate {
            context.put(C::SECONDARY_ADDRESS_PATH, &alternate);
        }
        self.current = context;
        Ok(())
    }

    pub fn alternate_path(&self) -> Path {
        path(&self.current.part(C::SECONDARY_ADDRESS_PATH), self.link)
    }

    pub fn migrate(&mut self) {
        let alternate: Ads = self.current.part(C::SECONDARY_ADDRESS_PATH);
        (self.current).put(
            C::PRIMARY_ADDRESS_PATH,
            &alternate.with(Ads::VHCA_PORT_NUM, PORT),
        );
    }

    pub fn attrs(&self) -> QpAttrs {
        let context = &self.current;
        let (service, source_qpn) = match (self.service(), context.get(C::DETH_SQPN)) {
            (ServiceType::Qp0, _) => (Service::Management, Qpn(0)),
            (ServiceType::Qp1, _) => (Service::Management, Qpn(1)),
            (ServiceType::Ud, 0) => (Service::Ud, self.qpn),
            // The driver sends QP1's packets from one of these for each P_Key (`gsi.c`).
            (ServiceType::Ud, source) => (Service::Ud, Qpn(source)),
            (ServiceType::Uc, _) => (Service::Uc, self.qpn),
            (ServiceType::Xrc, _) => (Service::Xrc, self.qpn),
            (ServiceType::Dci, _) => (Service::DcInitiator, self.qpn),
            (ServiceType::Dct, _) => (Service::DcTarget, self.qpn),
            (ServiceType::Sq | ServiceType::Rq, _) => (Service::Raw, self.qpn),
            // The UMR QP does only local work, and fails as a reliable QP does.
            _ => (Service::Rc, self.qpn),
        };
        // Every context names an SRQ, if only the driver's dummy.
        let has_srq = context.get(C::RQ_TYPE) == ReceiveType::Shared
            && !matches!(service, Service::Xrc | Service::DcInitiator);
        QpAttrs {
            service,
            source_qpn,
            pd: Pd(context.get(C::PD)),
            uar: context.get(C::UAR_PAGE),
            send_cq: Cqn(context.get(C::CQN_SND)),
            receive_cq: Cqn(context.get(C::CQN_RCV)),
            srq: has_srq.then(|| Srqn(context.get(C::SRQN_RMPN_XRQN))),
            xrcd: Xrcd(context.get(C::XRCD)),
            path: path(&context.part(C::PRIMARY_ADDRESS_PATH), self.link),
            mtu: Mtu::from_code(context.get(C::MTU)).unwrap_or_default(),
            // The driver gives every UD QP the limit of one packet, which a large send is not held to.
            log_max_message: match self.has_offloads() {
                true => LOG_MAX_LSO,
                false => context.get(C::LOG_MSG_MAX),
            },
            remote_qpn: Qpn(context.get(C::REMOTE_QPN)),
            qkey: context.get(C::Q_KEY),
            remote_read: context.get(C::RRE),
            remote_write: context.get(C::RWE),
            remote_atomic: context.get(C::RAE),
            reserved_lkey: context.get(C::RLKY),
            retry: context.get(C::RETRY_COUNT),
            rnr_retry: context.get(C::RNR_RETRY),
            min_rnr_timer: context.get(C::MIN_RNR_NAK),
            max_reads: 1 << context.get(C::LOG_SRA_MAX),
            read_resources: 1 << context.get(C::LOG_RRA_MAX),
            interface: 0,
            ignores_own_interface: false,
            tag_matching: match context.get(C::OFFLOAD_TYPE) {
                _ if !self.has_tags => TagMatching::Off,
                0 => TagMatching::Eager,
                _ => TagMatching::Rendezvous,
            },
        }
    }
}

pub fn is_valid(path: &Ads) -> bool {
    path.get(Ads::VHCA_PORT_NUM) == PORT && path.get(Ads::PKEY_INDEX) < PKEYS
}

fn path(path: &Ads, link: Link) -> Path {
    let [prefix, guid] = path
        .part::<[[u8; 8]; 2]>(Ads::RGID_RIP)
        .map(u64::from_be_bytes);
    Path {
        port: PORT,
        pkey_index: u8::try_from(path.get(Ads::PKEY_INDEX)).unwrap_or(u8::MAX),
        ack_timeout: path.get(Ads::ACK_TIMEOUT),
        address: Address {
            dlid: path.get(Ads::RLID),
            sl: path.get(if link == Link::Eth {
                Ads::ETH_PRIO
            } else {
                Ads::SL
            }),
            path_bits: path.get(Ads::MLID),
            has_grh: path.get(Ads::GRH),
            gid_index: path.get(Ads::SRC_ADDR_INDEX),
            hop_limit: path.get(Ads::HOP_LIMIT),
            tclass_flow_label: u32::from(path.get(Ads::TCLASS)) << 20 | path.get(Ads::FLOW_LABEL),
            dgid: Gid { prefix, guid },
            dmac: Mac::from(
                u64::from(path.get(Ads::RMAC_47_32)) << 32 | u64::from(path.get(Ads::RMAC_31_0)),
            ),
            udp_port: path.get(Ads::UDP_SPORT),
        },
    }
}

/// The context with the live state and counters, for QUERY_QP.
pub fn query(qp: &Qp<Mlx5>) -> Qpc {
    let (endpoint, progress) = (&qp.endpoint, qp.progress());
    (endpoint.card.current)
        .with(C::STATE, endpoint.state())
        .with(C::PM_STATE, endpoint.migration())
        .with(C::NEXT_SEND_PSN, progress.send_psn)
        .with(C::LAST_ACKED_PSN, progress.unacked_psn.previous())
        .with(C::NEXT_RCV_PSN, progress.receive_psn)
        .with(
            C::HW_SQ_WQEBB_COUNTER,
            (progress.sq_counter & 0xffff) as u16,
        )
        .with(C::RMSN, progress.msn)
        .with(C::HW_RQ_COUNTER, progress.rq_counter.into())
}
