//! A DC target: a responder for each initiator that has been heard of lately.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crate::ib::{AckSyndrome, Aeth, Gid, Headers, Operation, Protocol, Psn, Qpn, Syndrome};
use crate::packet::Packet;
use crate::rdma::transport::{Failure, Responder, SENT, Scratch, Step};
use crate::rdma::{Adapter, Address, Core, Endpoint};

/// A connection is forgotten after one to two of these with no packet. A request that came again
/// after that would be carried out twice, so this is far more than any usual ACK timeout.
const SILENCE: Duration = Duration::from_secs(60);
/// The most NAKs for wrong keys that wait to go out.
const MOST_REJECTIONS: usize = 64;

/// An initiator's LID, or on Ethernet its GID, and its QP.
type Id = (u16, Option<Gid>, u32);

/// Where answers go.
#[derive(Clone, Copy)]
struct Initiator {
    address: Address,
    qpn: Qpn,
}

impl Initiator {
    fn of<A: Adapter>(qp: &Endpoint<A>, core: &Core<A>, headers: &Headers) -> Self {
        let port = &core.ports.node[qp.port()];
        let mut address = Address {
            dlid: headers.lrh.slid,
            sl: headers.lrh.sl,
            path_bits: port.path_bits(headers.lrh.dlid),
            has_grh: headers.grh.is_some(),
            ..qp.attrs.path.address
        };
        if let Some(grh) = &headers.grh {
            address.dgid = grh.sgid();
            // On Ethernet, the target's own context names the source GID.
            if let Some(eth) = &headers.eth {
                address.dmac = eth.smac;
                if let Protocol::RoceV2 { source_port } = eth.protocol {
                    address.udp_port = source_port;
                }
            } else {
                let index = port.guids.iter().position(|&guid| guid == grh.dgid().guid);
                address.gid_index = index.and_then(|own| own.try_into().ok()).unwrap_or(0);
            }
        }
        let qpn = Qpn(headers.dceth.src_qp);
        Self { address, qpn }
    }

    /// Makes it the QP's peer, for one step.
    fn face<A: Adapter>(&self, qp: &mut Endpoint<A>) {
        (qp.attrs.path.address, qp.attrs.remote_qpn) = (self.address, self.qpn);
    }
}

struct Connection<A: Adapter> {
    number: u64,
    initiator: Initiator,
    responder: Responder<A>,
    last_heard: Duration,
    /// It is in the target's list of that name.
    in_owing: bool,
    /// It takes no further request. The target itself goes on.
    has_failed: bool,
    seat: Arc<()>,
}

impl<A: Adapter> Connection<A> {
    fn fail(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, failure: Failure) {
        self.has_failed = true;
        let syndrome = match failure {
            Failure::Receive(syndrome) => syndrome,
            Failure::Event(_) => Syndrome::RemoteAborted,
        };
        self.responder.receiver.fail(qp, core, syndrome);
    }

    /// Gives back the receive of a message that will never end.
    fn close(mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) -> Arc<()> {
        (self.responder.receiver).fail(qp, core, Syndrome::RemoteAborted);
        self.seat
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Active,
    Draining,
    Drained,
}

pub struct Target<A: Adapter> {
    access_key: u64,
    connections: BTreeMap<Id, Connection<A>>,
    /// Those that have something to send. They take turns.
    owing: VecDeque<Id>,
    rejections: VecDeque<(Initiator, Psn)>,
    key_violations: u32,
    phase: Phase,
}

impl<A: Adapter> Target<A> {
    pub fn new(access_key: u64) -> Self {
        Self {
            access_key,
            connections: BTreeMap::new(),
            owing: VecDeque::new(),
            rejections: VecDeque::new(),
            key_violations: 0,
            phase: Phase::Active,
        }
    }

    pub fn key_violations(&self) -> u32 {
        self.key_violations
    }

    pub fn is_active(&self) -> bool {
        self.phase == Phase::Active
    }

    pub fn is_drained(&self) -> bool {
        self.phase == Phase::Drained
    }

    #[inline(never)]
    pub fn on_packet(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        scratch: &mut Scratch,
        packet: &Packet,
    ) {
        let headers = &packet.headers;
        if !self.is_active() || !headers.bth.operation.is_request() {
            return;
        }
        if headers.dceth.key != self.access_key {
            return self.reject(qp, core, headers);
        }
        let gid = headers.eth.and(headers.grh).map(|grh| grh.sgid());
        let id = (headers.lrh.slid.0, gid, headers.dceth.src_qp);
        let known = self.connections.get(&id).map(|own| own.number);
        if known.is_none_or(|number| number < headers.dceth.connection) {
            self.connect(qp, core, id, headers);
        }
        let is_open =
            |own: &&mut Connection<A>| own.number == headers.dceth.connection && !own.has_failed;
        let Some(connection) = self.connections.get_mut(&id).filter(is_open) else {
            return;
        };
        connection.last_heard = core.schedule.now;
        connection.initiator.face(qp);
        if let Err(failure) = connection.responder.on_request(qp, core, scratch, packet) {
            connection.fail(qp, core, failure);
        }
        if connection.responder.owes() && !std::mem::replace(&mut connection.in_owing, true) {
            self.owing.push_back(id);
            qp.wake(core);
        }
    }

    fn reject(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, headers: &Headers) {
        self.key_violations = self.key_violations.wrapping_add(1);
        if self.rejections.len() < MOST_REJECTIONS {
            let initiator = Initiator::of(qp, core, headers);
            (self.rejections).push_back((initiator, headers.dceth.start_psn));
            qp.wake(core);
        }
    }

    /// A new connection takes the place of the initiator's old one.
    fn connect(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>, id: Id, headers: &Headers) {
        let old = self.connections.remove(&id);
        let in_owing = old.as_ref().is_some_and(|old| old.in_owing);
        let seat = old.map(|old| old.close(qp, core));
        let Some(seat) = seat.or_else(|| core.connections.take_seat()) else {
            return;
        };
        let connection = Connection {
            number: headers.dceth.connection,
            initiator: Initiator::of(qp, core, headers),
            responder: Responder::established_at(headers.dceth.start_psn),
            last_heard: core.schedule.now,
            in_owing,
            has_failed: false,
            seat,
        };
        self.connections.insert(id, connection);
        if !qp.is_timer_running() {
            qp.sleep(core, SILENCE);
        }
    }

    /// Sends the next of what it owes to anyone.
    #[inline(never)]
    pub fn respond(
        &mut self,
        qp: &mut Endpoint<A>,
        core: &mut Core<A>,
        packet: &mut Packet,
    ) -> Step {
        if let Some((initiator, psn)) = self.rejections.pop_front() {
            let syndrome = AckSyndrome::RemoteAccessError;
            initiator.face(qp);
            packet.payload.clear();
            qp.address(
                core,
                Operation::Acknowledge(Aeth { syndrome, msn: 0 }),
                psn,
                packet,
            );
            return SENT;
        }
        while let Some(id) = self.owing.pop_front() {
            let Some(connection) = self.connections.get_mut(&id) else {
                continue;
            };
            connection.initiator.face(qp);
            let step = connection.responder.respond(qp, core, packet);
            let step = step.unwrap_or_else(|failure| {
                connection.fail(qp, core, failure);
                connection.responder.send_ack(qp, core, packet)
            });
            connection.in_owing = connection.responder.owes();
            if connection.in_owing {
                self.owing.push_back(id);
            }
            if !matches!(step, Step::Idle) {
                return step;
            }
        }
        if self.phase == Phase::Draining {
            self.abort(qp, core);
        }
        Step::Idle
    }

    pub fn drain(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        self.phase = Phase::Draining;
        if self.owing.is_empty() {
            self.abort(qp, core);
        }
    }

    /// Ends every connection, and with that any draining.
    pub fn abort(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        (self.owing, self.rejections) = Default::default();
        for connection in std::mem::take(&mut self.connections).into_values() {
            connection.close(qp, core);
        }
        if self.phase == Phase::Draining {
            self.phase = Phase::Drained;
            A::on_target_drained(core, qp);
        }
    }

    pub fn forget_the_silent(&mut self, qp: &mut Endpoint<A>, core: &mut Core<A>) {
        let now = core.schedule.now;
        for (id, connection) in std::mem::take(&mut self.connections) {
            match connection.in_owing || now < connection.last_heard + SILENCE {
                true => drop(self.connections.insert(id, connection)),
                false => drop(connection.close(qp, core)),
            }
        }
        if !self.connections.is_empty() {
            qp.sleep(core, SILENCE);
        }
    }
}
