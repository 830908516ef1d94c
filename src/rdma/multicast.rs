//! Giving one datagram to every QP of a group (10.5).

use serde::Deserialize;

use super::{Adapter, Card, Sender, Service, cost};
use crate::ib::{MULTICAST_QPN, Qpn, VL15};
use crate::packet::Packet;
use crate::pci::Function;

/// What the firmware makes of a member's block-multicast-loopback flag (`blck_lb`).
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockLoopback {
    /// A flagged QP does not get its own packets. Its neighbours on the card do.
    #[default]
    Sender,
    /// No QP on the card gets a flagged QP's packets.
    Card,
    /// The flag does nothing.
    Ignored,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub qpn: Qpn,
    pub block_loopback: bool,
    /// `None` for any.
    pub port: Option<u8>,
}

impl<A: Adapter> Card<A> {
    /// Gives a multicast packet to each member. It has a `sender` if it loops back from this card.
    #[inline]
    pub fn replicate(&mut self, port: u8, packet: &Packet, sender: Option<Sender>) {
        self.replicate_within(None, port, packet, sender);
    }

    /// The same, for the members of one function or of all.
    #[inline(never)]
    pub fn replicate_within(
        &mut self,
        function: Option<Function>,
        port: u8,
        packet: &Packet,
        sender: Option<Sender>,
    ) {
        let headers = &packet.headers;
        let Some(grh) = (headers.grh)
            .filter(|_| headers.bth.dest_qp == MULTICAST_QPN && headers.lrh.vl != VL15)
        else {
            return;
        };
        let members = A::members(&self.steering, grh.dgid()).iter();
        let members = members.filter(|member| member.port.is_none_or(|own| own == port));
        let is_sender = |member: &Member| sender.is_some_and(|sender| sender.qpn == member.qpn);
        let is_blocked = (members.clone()).any(|member| member.block_loopback && is_sender(member));
        let reading = self.core.board.block_loopback;
        let gets_it = |member: &&Member| match reading {
            BlockLoopback::Sender => !is_blocked || !is_sender(member),
            BlockLoopback::Card => !is_blocked,
            BlockLoopback::Ignored => true,
        };
        for member in members.filter(gets_it) {
            self.core.schedule.meter.charge(cost(packet));
            if let Some(qp) = self.qps.get_mut(member.qpn)
                && qp.attrs().service == Service::Ud
                && function.is_none_or(|function| function == qp.endpoint.owner)
                && sender.is_none_or(|sender| qp.attrs().hears_multicast_from(sender.interface))
            {
                qp.receive(&mut self.core, &mut self.scratch, port, packet);
            }
        }
    }
}
