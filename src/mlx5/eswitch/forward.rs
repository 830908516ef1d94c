//! A frame's way through the card's switch: the sender's tables, its ACL, its VLAN, the FDB, and
//! then each receiver's ACL and VLAN.

use super::deliver::{self, Loop};
use crate::hook::Kind;
use crate::ib::Mac;
use crate::layout::Layout;
use crate::mlx5::flow::{Amount, End, Flows, Key, Origin, Step, Target, show};
use crate::mlx5::ifc::{EswVportContext, MiscParameters2, TableType, UPLINK};
use crate::mlx5::{Card, Core, PORT};
use crate::packet::{Frame, Packet};
use crate::pci::Function;
use crate::rdma::Sender;

/// A unit of work pays for a look at so many groups.
const GROUPS_IN_UNIT: usize = 16;

/// A packet on its way, with what the tables look at.
pub(super) struct Transit<'a> {
    pub packet: &'a Packet,
    /// `None` for what is RoCE already.
    pub frame: Option<Frame<'a>>,
    pub amount: Amount,
    pub origin: Origin,
}

impl<'a> Transit<'a> {
    #[inline(always)]
    pub fn new(packet: &'a Packet, amount: Amount, origin: Origin) -> Self {
        Self {
            packet,
            frame: Frame::of(packet),
            amount,
            origin,
        }
    }

    /// Takes it through some of a `function`'s tables. Returns how that ends, and its metadata by then.
    #[inline(always)]
    pub fn walk(
        &self,
        core: &mut Core,
        (function, flows, root): (Function, &Flows, u32),
        mut copy: impl FnMut(&mut Core, Target, u32),
    ) -> (End, u32) {
        let mut key = Key::of(self.packet, self.frame.as_ref(), &self.origin);
        let (is_watched, mut groups) = (core.board.hooks.wants(Kind::Flow), 0);
        let tell = |step: Step| match step {
            Step::Copy(target, flow_tag) => copy(core, target, flow_tag),
            Step::Looked(id, table, entry, key) => {
                groups += 1 + table.groups().len();
                if is_watched {
                    show::to_hooks(core, function, (id, table), entry, key);
                }
            }
        };
        let end = match !is_watched && flows.root(TableType::NicRx, 0) == Some(root) {
            true => (flows.shortcut).walk(flows, (root, &mut key), self.amount, tell),
            false => flows.walk(root, &mut key, self.amount, tell),
        };
        let units = u32::try_from(groups / GROUPS_IN_UNIT).unwrap_or(u32::MAX);
        core.schedule.meter.charge(units);
        (end, key.misc2.get(MiscParameters2::METADATA_REG_C_0))
    }
}

/// Takes a packet through the tables of one type that only allow or drop, if there are any.
#[inline(always)]
fn is_allowed(
    card: &mut Card,
    (function, kind, vport): (Function, TableType, u16),
    (packet, amount): (&Packet, Amount),
    origin: &mut Origin,
) -> bool {
    let flows = &card.steering.nics[function].flows;
    flows.root(kind, vport).is_none_or(|root| {
        let transit = Transit::new(packet, amount, *origin);
        let (end, mark) = transit.walk(&mut card.core, (function, flows, root), |_, _, _| {});
        origin.reg_c_0 = mark;
        end != End::Stopped
    })
}

/// Takes what a QP has made. Returns whether it leaves by the cable.
#[inline(never)]
pub fn send(card: &mut Card, from: Sender, packet: &mut Packet) -> bool {
    let (function, mut amount) = (from.function, Amount::of(packet));
    let (Some(eth), is_frame) = (packet.headers.eth, packet.headers.is_plain_frame()) else {
        return false;
    };
    let mut origin = Origin {
        vport: function.0.into(),
        sqn: from.qpn.0,
        reg_c_0: 0,
    };
    if is_frame
        && !is_allowed(
            card,
            (function, TableType::NicTx, 0),
            (packet, amount),
            &mut origin,
        )
    {
        return false;
    }
    let vport = &mut card.core.adapter.eswitch.vports[function];
    let (nic, is_multicast) = (&vport.nic, eth.dmac.is_multicast());
    let loops_back = match is_frame {
        true if !nic.loops_back[usize::from(is_multicast)] => false,
        true => is_multicast || nic.lists[0].contains(&eth.dmac.into()),
        false => is_multicast || nic.gids.has_mac(eth.dmac),
    };
    let (is_open, tag) = (vport.is_open(), vport.inserted_tag());
    if !is_frame && (eth.smac == Mac::default() || !nic.has_roce) || !(is_open || loops_back) {
        vport.counters.unsent += amount;
        return false;
    }
    vport.counters.sent.add_as(packet, amount, is_frame);
    if loops_back {
        let queue = card
            .qps
            .get(from.qpn)
            .and_then(|qp| qp.endpoint.card.work_queue.as_ref());
        let own = Loop {
            from,
            domain: queue.and_then(|queue| queue.domain()),
        };
        deliver::to_function(
            card,
            function,
            &Transit::new(packet, amount, origin),
            Some(own),
        );
        if !is_multicast || !is_open {
            return false;
        }
    }
    let acl = (Function::PF, TableType::IngressAcl, origin.vport);
    if !is_allowed(card, acl, (packet, amount), &mut origin) {
        return false;
    }
    if let Some(eth) = packet
        .headers
        .eth
        .as_mut()
        .filter(|eth| eth.vlan.is_none() && tag.is_some())
    {
        eth.vlan = tag;
        amount = Amount::of(packet);
    }
    switch(card, packet, amount, origin) && leaves(&mut card.core, packet, amount)
}

#[inline(always)]
fn leaves(core: &mut Core, packet: &Packet, amount: Amount) -> bool {
    let port = &mut core.adapter.eswitch.port;
    let is_sent = core.ports.has_carrier(PORT) && packet.longest_frame() <= port.mtu.into();
    match is_sent {
        true => port.counters.sent.add(packet, amount),
        false => port.counters.unsent += amount.packets,
    }
    is_sent
}

/// Takes a packet from the cable.
#[inline(never)]
pub fn receive(card: &mut Card, packet: &Packet) {
    if !card.core.ports.has_carrier(PORT) || card.steering.nics.get(Function::PF).is_none() {
        return;
    }
    let (port, amount) = (&mut card.core.adapter.eswitch.port, Amount::of(packet));
    if packet.longest_frame() > port.mtu.into() {
        port.counters.too_long += amount.packets;
        return;
    }
    port.counters.add_received(packet, amount);
    let mut origin = Origin {
        vport: UPLINK,
        sqn: 0,
        reg_c_0: 0,
    };
    if is_allowed(
        card,
        (Function::PF, TableType::IngressAcl, UPLINK),
        (packet, amount),
        &mut origin,
    ) {
        switch(card, packet, amount, origin);
    }
}

/// Gives a packet to the vports that the FDB names, but never back to its sender. Where it names
/// none, a vport's goes to the uplink, and the uplink's to the PF. Returns whether it is for the uplink.
#[inline]
fn switch(card: &mut Card, packet: &Packet, amount: Amount, origin: Origin) -> bool {
    let (flows, is_from_uplink) = (
        &card.steering.nics[Function::PF].flows,
        origin.vport == UPLINK,
    );
    let root = flows.root(TableType::Fdb, 0);
    if root.is_none() && !is_from_uplink {
        return true;
    }
    let transit = Transit::new(packet, amount, origin);
    let (mut vports, mut is_for_uplink) = (0u64, false);
    let note = |_: &mut Core, target, _| match target {
        Target::Vport(vport) if vport == origin.vport => {}
        Target::Vport(UPLINK) => is_for_uplink = true,
        Target::Vport(vport) => vports |= 1u64.unbounded_shl(vport.into()),
        Target::Tir(_) => {}
    };
    let walk = |root| {
        transit
            .walk(&mut card.core, (Function::PF, flows, root), note)
            .0
    };
    if root.map_or(End::Default, walk) == End::Default {
        vports |= u64::from(is_from_uplink);
        is_for_uplink |= !is_from_uplink;
    }
    while let Ok(number @ ..64) = u8::try_from(vports.trailing_zeros()) {
        vports &= vports - 1;
        to_vport(card, Function(number), &transit);
    }
    is_for_uplink
}

#[inline(always)]
fn to_vport(card: &mut Card, function: Function, transit: &Transit) {
    let vport = card.core.adapter.eswitch.vports.get(function);
    let Some(vport) = vport.filter(|vport| vport.is_open()) else {
        return;
    };
    let strips = vport.switch_side.get(EswVportContext::VPORT_CVLAN_STRIP);
    let flows = &card.steering.nics[Function::PF].flows;
    if let Some(root) = flows.root(TableType::EgressAcl, function.0.into())
        && transit
            .walk(&mut card.core, (Function::PF, flows, root), |_, _, _| {})
            .0
            == End::Stopped
    {
        return;
    }
    if !strips {
        return deliver::to_function(card, function, transit, None);
    }
    let mut bare = transit.packet.clone();
    (bare.headers.eth.iter_mut()).for_each(|eth| eth.vlan = None);
    let transit = Transit::new(&bare, Amount::of(&bare), transit.origin);
    deliver::to_function(card, function, &transit, None);
}
