//! The driver's side of a QP, with two CQs of its own.

use zerocopy::{Immutable, IntoBytes};

use super::*;
use crate::layout::{Field, Value};
use crate::testing::verbs::Settings;

use Qpc as C;

#[derive(Clone)]
pub struct Wqe {
    pub control: ControlSegment,
    pub segments: Vec<u8>,
}

impl Wqe {
    /// Signalled.
    pub fn new(opcode: WqeOpcode) -> Self {
        let control = ControlSegment::default().with(ControlSegment::OPCODE, opcode);
        Self {
            control: control.with(ControlSegment::SIGNALLED, true),
            segments: Vec::new(),
        }
    }

    pub fn with<T: Value>(mut self, field: Field<ControlSegment, T>, value: T) -> Self {
        self.control.set(field, value);
        self
    }

    /// Adds whole segments.
    pub fn and<T: IntoBytes + Immutable + ?Sized>(mut self, segments: &T) -> Self {
        self.segments.extend(segments.as_bytes());
        self
    }

    /// For a DC initiator: puts the target ahead of the other segments.
    pub fn via(mut self, dlid: Lid, dctn: u32, key: u64) -> Self {
        use AddressVector as A;
        let vector = A::default().with(A::RLID, dlid).with(A::DQP, dctn);
        let global = Station::of(dlid).map(Station::global_address);
        let vector = vector
            .with(A::DC_KEY, key)
            .with(A::EXTENDED, global.is_some());
        let global = global.into_iter().flat_map(|global| global.0);
        self.segments
            .splice(..0, vector.0.into_iter().chain(global));
        self
    }

    /// Adds an address vector, with a GRH if there is a GID.
    pub fn to(self, dlid: Lid, qpn: u32, qkey: u32, gid: Option<Gid>) -> Self {
        use {AddressVector as A, GlobalAddress as G};
        let vector = A::default().with(A::EXTENDED, true).with(A::RLID, dlid);
        let unicast = Station::of(dlid).map_or(G::default(), Station::global_address);
        let global = gid.map_or(unicast, |gid| {
            let global = G::default().with(G::GRH, true);
            global
                .with(G::RMAC, Mac::from(0x3333 << 32 | gid.guid & 0xffff_ffff))
                .with(G::RGID_PREFIX, gid.prefix)
                .with(G::RGID_GUID, gid.guid)
        });
        self.and(&vector.with(A::DQP, qpn).with(A::QKEY, qkey))
            .and(&global)
    }
}

pub struct Qp {
    pub host: Host,
    pub qpn: u32,
    pub context: Qpc,
    pub send_cq: Cq,
    pub receive_cq: Cq,
    /// Where the two rings are.
    pub sq: u64,
    rq: u64,
    sends: u32,
    receives: u32,
}

impl Qp {
    /// In Init, with the attributes of [`Settings::new`].
    pub fn new(host: &Host, service: ServiceType, edit: impl FnOnce(&mut Qpc)) -> Self {
        Self::with_settings(host, service, &Settings::new(Transport::Rc), edit)
    }

    pub fn with_settings(
        host: &Host,
        service: ServiceType,
        settings: &Settings,
        edit: impl FnOnce(&mut Qpc),
    ) -> Self {
        let [send_cq, receive_cq] = [(); 2].map(|()| Cq::new(host, 9, unchanged));
        let mut context = C::default()
            .with(C::ST, service)
            .with(C::PD, host.pd)
            .with(C::UAR_PAGE, host.uar)
            .with(C::CQN_SND, send_cq.cqn)
            .with(C::CQN_RCV, receive_cq.cqn)
            .with(C::DBR_ADDR, host.allocate(8))
            .with(C::Q_KEY, QKEY)
            .with(C::MTU, settings.mtu.code())
            .with(C::LOG_MSG_MAX, 30)
            .with(C::LOG_SQ_SIZE, 10)
            .with(C::LOG_RQ_SIZE, settings.log_rq_size)
            .with(C::LOG_RQ_STRIDE, 2)
            .with(C::NEXT_SEND_PSN, settings.psn)
            .with(C::NEXT_RCV_PSN, settings.psn)
            .with(C::RETRY_COUNT, settings.retry)
            .with(C::RNR_RETRY, settings.rnr_retry)
            .with(C::MIN_RNR_NAK, settings.min_rnr_timer)
            .with(C::LOG_SRA_MAX, settings.log_requester_reads)
            .with(C::LOG_RRA_MAX, settings.log_responder_reads)
            .with(C::RRE, true)
            .with(C::RWE, true)
            .with(C::RAE, true);
        let path = Ads::default().with(Ads::VHCA_PORT_NUM, 1);
        context.put(
            C::PRIMARY_ADDRESS_PATH,
            &path.with(Ads::ACK_TIMEOUT, settings.ack_timeout),
        );
        edit(&mut context);
        let has_rq = context.get(C::RQ_TYPE) == ReceiveType::Ring;
        let rq_len = (64 << context.get(C::LOG_RQ_SIZE)) * u64::from(has_rq);
        let (rq, pages) = host.buffer(rq_len + (64 << context.get(C::LOG_SQ_SIZE)));
        let input = Input::new(Opcode::CreateQp).with(CreateQpIn::QPC, &context);
        let qp = Self {
            host: host.clone(),
            qpn: host.make(input.list(CreateQpIn::PAS, pages)).unwrap(),
            context,
            send_cq,
            receive_cq,
            sq: rq + rq_len,
            rq,
            sends: 0,
            receives: 0,
        };
        qp.enter(Opcode::Rst2InitQp);
        qp
    }

    /// For an SQ and an RQ that exist. `context` has their sizes and their record, and `rings` is the RQ's and the SQ's.
    pub(super) fn over(
        host: &Host,
        sqn: u32,
        context: Qpc,
        [send_cq, receive_cq]: [Cq; 2],
        [rq, sq]: [u64; 2],
    ) -> Self {
        Self {
            host: host.clone(),
            qpn: sqn,
            context,
            send_cq,
            receive_cq,
            sq,
            rq,
            sends: 0,
            receives: 0,
        }
    }

    /// A transition that takes the `chosen` optional fields.
    pub fn modify(&self, opcode: Opcode, context: &Qpc, chosen: u32) -> Result<(), Status> {
        use ModifyQpIn as I;
        let head = I::default()
            .with(I::QPN, self.qpn)
            .with(I::OPT_PARAM_MASK, chosen);
        self.host
            .give(Input::of(opcode, &head).with(I::QPC, context))
    }

    pub fn enter(&self, opcode: Opcode) {
        self.modify(opcode, &self.context, 0).unwrap();
    }

    /// From Init to RTS.
    pub fn start(&self) {
        self.enter(Opcode::Init2RtrQp);
        self.enter(Opcode::Rtr2RtsQp);
    }

    pub fn connect(&mut self, dlid: Lid, remote_qpn: u32) {
        let path: Ads = self.context.part(C::PRIMARY_ADDRESS_PATH);
        (self.context).put(C::PRIMARY_ADDRESS_PATH, &Station::lead(path, dlid));
        self.context.set(C::REMOTE_QPN, remote_qpn);
        self.start();
    }

    /// Back to Init by way of reset, with empty queues.
    pub fn restart(&mut self) {
        self.enter(Opcode::ToRstQp);
        (self.sends, self.receives) = (0, 0);
        self.host
            .ram
            .write(self.context.get(C::DBR_ADDR), &[0; 8])
            .unwrap();
        self.enter(Opcode::Rst2InitQp);
    }

    pub fn query(&self) -> Qpc {
        (self
            .host
            .query(Input::naming(Opcode::QueryQp, self.qpn), QpBox::QPC))
        .unwrap()
    }

    /// Writes a WQE and counts it in the record, and rings no doorbell.
    pub fn queue(&mut self, wqe: Wqe) {
        let (ram, blocks) = (&self.host.ram, 1 << self.context.get(C::LOG_SQ_SIZE));
        let control = (wqe.control.with(ControlSegment::QPN, self.qpn))
            .with(ControlSegment::WQE_INDEX, self.sends)
            .with(
                ControlSegment::DS,
                (1 + wqe.segments.len() / 16).try_into().unwrap(),
            );
        for block in [&control.0[..], &wqe.segments].concat().chunks(64) {
            ram.write(self.sq + 64 * u64::from(self.sends % blocks), block)
                .unwrap();
            self.sends += 1;
        }
        ram.write(self.context.get(C::DBR_ADDR) + 4, &self.sends.to_be_bytes())
            .unwrap();
    }

    pub fn ring(&self) {
        self.host.doorbell(uar::BLUEFLAME, &[0, self.qpn << 8]);
    }

    /// Posts one request, runs the fabric, and returns its one completion's outcome.
    pub fn perform(&mut self, wqe: Wqe) -> Result<(), Syndrome> {
        self.queue(wqe);
        self.ring();
        self.host.rig.run();
        let [outcome] = self.send_cq.outcomes()[..] else {
            panic!("not exactly one completion")
        };
        outcome
    }

    pub fn receive(&mut self, list: &[Sge]) {
        let (ram, slots) = (&self.host.ram, 1 << self.context.get(C::LOG_RQ_SIZE));
        let wqe = [list, &[Sge::default().with(Sge::LKEY, INVALID_LKEY)]].concat();
        let address = self.rq + 64 * u64::from(self.receives % slots);
        ram.write(address, wqe[..wqe.len().min(4)].as_bytes())
            .unwrap();
        self.receives += 1;
        ram.write(self.context.get(C::DBR_ADDR), &self.receives.to_be_bytes())
            .unwrap();
    }
}
