//! The built-in subnet manager and administrator. It runs on port 0 of a
//! switch, and learns the fabric through MADs, as any other would. It is told
//! only where the cards are, since their guests may lie.

mod configure;
mod discover;
mod multicast;
mod policy;
mod routing;
mod sa;
mod smps;
mod subnet;
mod sweep;

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::ib::attributes::{Notice, SmInfo, trap};
use crate::ib::mad::{Class, Mad, Method, Status, smp};
use crate::ib::{Grh, Headers, Lid, Lrh, PKey};
use crate::layout::Layout;
use crate::packet::Packet;
pub(super) use discover::CardPort;
pub use policy::{Members, Partition, Policy};
use sa::{Administrator, Registry};
use smps::{PATIENCE, Smps};
use subnet::Subnet;
use sweep::Phase;

/// The SM's own switch is found first, and so gets the first LID.
const SM_LID: Lid = Lid(1);
/// The highest, so that an OpenSM that a guest starts stands by.
const PRIORITY: u8 = 15;
const MASTER: u8 = 3;
/// `IB_SA_WELL_KNOWN_GUID`.
const SA_WELL_KNOWN_GUID: u64 = 1 << 57 | 2;
/// As OpenSM's: about a second, for packet lifetimes and response times.
const TIMEOUT: u8 = 18;

/// The number of the guest behind each node GUID.
type Guests = FxHashMap<u64, usize>;

pub(super) struct SubnetManager {
    policy: Policy,
    guests: Guests,
    /// By the GUID and the port of the switch that each is cabled to.
    card_ports: FxHashMap<(u64, u8), CardPort>,
    /// By port GUID. A port that comes back gets its old LID.
    lids: FxHashMap<u64, Lid>,
    /// What the last discovery found.
    subnet: Subnet,
    phase: Phase,
    /// When to sweep again, once the sweep in hand is over.
    next_sweep: Option<Duration>,
    /// No sweep starts before this.
    rest_end: Duration,
    /// How many SMPs the sweep in hand has needed.
    sweep_smps: u32,
    smps: Smps,
    registry: Registry,
    /// MADs handled, by which a standby SM sees that this one lives.
    activity: u32,
    outbox: Vec<Packet>,
}

impl SubnetManager {
    pub fn new(policy: Policy, guests: Guests, card_ports: FxHashMap<(u64, u8), CardPort>) -> Self {
        Self {
            registry: Registry::new(&policy),
            policy,
            guests,
            card_ports,
            lids: FxHashMap::default(),
            subnet: Subnet::default(),
            phase: Phase::Idle,
            next_sweep: Some(Duration::ZERO),
            rest_end: Duration::ZERO,
            sweep_smps: 0,
            smps: Smps::default(),
            activity: 0,
            outbox: Vec::new(),
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let backlog = self.registry.has_backlog().then_some(Duration::ZERO);
        [self.smps.next_deadline(), self.sweep_due(), backlog]
            .into_iter()
            .flatten()
            .min()
    }

    /// Gives up on, or repeats, the SMPs that are overdue. Returns whether a step is due.
    pub fn expire(&mut self, now: Duration) -> bool {
        let is_due = self.next_deadline().is_some_and(|deadline| deadline <= now);
        if is_due && self.smps.expire(now) {
            self.sweep_later(now);
        }
        is_due
    }

    /// Each GUID of a virtual port, with that of its physical port. The attributes by which a real SM
    /// finds these are not public. A guest cannot claim what is some port's own.
    pub fn set_virtual_ports(&mut self, ports: impl Iterator<Item = (u64, u64)>) {
        let unclaimed = ports.filter(|&(guid, _)| self.subnet.with_guid(guid).is_none());
        self.registry.aliases.set_virtual_ports(unclaimed);
    }

    /// Takes the MADs that have come, and returns those to send.
    pub fn step(&mut self, inbox: Vec<Packet>, now: Duration) -> Vec<Packet> {
        for (headers, mad) in inbox
            .iter()
            .filter_map(|packet| Some((&packet.headers, packet.mad()?)))
        {
            self.activity = self.activity.wrapping_add(1);
            match (mad.get(Mad::CLASS), mad.get(Mad::METHOD)) {
                (Class::SubnAdm, _) => self.administrator().on_mad(headers, &mad),
                (_, Method::GetResp) => self.on_response(&mad, now),
                (_, Method::Trap) => self.on_trap(headers, &mad, now),
                (_, Method::Get | Method::Set) => self.on_sm_info(headers, mad),
                _ => {}
            }
        }
        self.administrator().serve_backlog();
        // `expire` waits for a quiet moment, and a flood of MADs leaves none.
        if self.smps.expire(now.saturating_sub(PATIENCE)) {
            self.sweep_later(now);
        }
        self.continue_sweep(now);
        self.registry.aliases.program(&self.subnet, &mut self.smps);
        multicast::program(&mut self.registry.groups, &self.subnet, &mut self.smps);
        self.smps.send(now, &mut self.outbox);
        std::mem::take(&mut self.outbox)
    }

    fn administrator(&mut self) -> Administrator<'_> {
        Administrator {
            sm_info: self.sm_info(),
            subnet: &self.subnet,
            policy: &self.policy,
            guests: &self.guests,
            registry: &mut self.registry,
            outbox: &mut self.outbox,
        }
    }

    fn on_trap(&mut self, headers: &Headers, mad: &Mad, now: Duration) {
        let number = mad.part::<Notice>(Mad::DATA).get(Notice::TRAP_NUMBER);
        if matches!(number, trap::LINK_STATE_CHANGED | trap::LOCAL_CHANGE) {
            self.next_sweep = Some(now);
        }
        if mad.get(Mad::CLASS) == Class::SubnLidRouted {
            self.outbox
                .push(reply(headers, &mad.with(Mad::METHOD, Method::TrapRepress)));
        }
    }

    fn sm_info(&self) -> SmInfo {
        SmInfo::default()
            .with(
                SmInfo::GUID,
                self.subnet
                    .nodes
                    .first()
                    .map_or(0, |home| home.ports[0].guid),
            )
            .with(SmInfo::ACTIVITY_COUNT, self.activity)
            .with(SmInfo::PRIORITY, PRIORITY)
            .with(SmInfo::STATE, MASTER)
    }

    /// It never hands the subnet over, so a Set is refused.
    fn on_sm_info(&mut self, headers: &Headers, mut mad: Mad) {
        let is_get = (mad.get(Mad::METHOD), mad.get(Mad::ATTRIBUTE)) == (Method::Get, smp::SM_INFO);
        mad.set(
            Mad::STATUS,
            if is_get {
                Status::Success
            } else {
                Status::UnsupportedAttribute
            },
        );
        mad.set(Mad::METHOD, Method::GetResp);
        mad.set(
            Mad::RETURNING,
            mad.get(Mad::CLASS) == Class::SubnDirectedRoute,
        );
        mad.put(Mad::DATA, &self.sm_info());
        self.outbox.push(reply(headers, &mad));
    }
}

fn reply(request: &Headers, mad: &Mad) -> Packet {
    let lrh = Lrh {
        dlid: request.lrh.slid,
        slid: SM_LID,
        ..request.lrh
    };
    let mut packet = Packet::management(lrh, request.deth.src_qp, PKey::DEFAULT, mad);
    // A virtual port asks like this, and only its GID tells it from the physical one.
    let asked = request
        .grh
        .filter(|grh| grh.dgid().guid == SA_WELL_KNOWN_GUID);
    packet.headers.grh = asked.map(|grh| Grh::new(grh.dgid(), grh.sgid(), 0, 1));
    packet
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_smp_is_repeated_even_if_no_quiet_moment_comes() {
        let mut manager =
            SubnetManager::new(Policy::default(), Default::default(), Default::default());
        let sent = [0, 1, 2].map(|step| manager.step(Vec::new(), PATIENCE * step).len());
        assert_eq!(sent, [1, 0, 1]);
    }
}
