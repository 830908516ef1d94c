//! Commands for the port's management agents and its multicast groups.

use super::mailbox::Output;
use super::{DONE, Input, Outcome};
use crate::ib::attributes::PortInfo;
use crate::ib::mad::{self, Class, Mad, Method, smp};
use crate::ib::{Gid, Lid, Qpn};
use crate::layout::Layout;
use crate::mlx5::ifc::{MadIfcIn, MadIfcOut, McgIn, Opcode, Qpc, ServiceType, Status};
use crate::mlx5::{Card, Core, PORT, events};
use crate::port::Arrival;
use crate::rdma::{Member, ports};

/// In MAD_IFC's op modifier.
const IGNORE_M_KEY: u16 = 1;
/// Every MAD goes up to the host through QP0 or QP1. The host then asks the card's agents with
/// this, and sends the reply itself. It does not say which LID the MAD came from.
pub fn mad_ifc(core: &mut Core, input: &Input) -> Outcome {
    let command: MadIfcIn = input.record()?;
    if command.get(MadIfcIn::PORT) != PORT {
        return Err(Status::BadParam);
    }
    let arrival = Arrival {
        port: PORT,
        slid: Lid(0),
        check_m_key: input.op_mod() & IGNORE_M_KEY == 0,
        now: core.schedule.now,
    };
    let mut mad: Mad = command.part(MadIfcIn::MAD);
    let request = (
        mad.get(Mad::CLASS),
        mad.get(Mad::METHOD),
        mad.get(Mad::ATTRIBUTE),
    );
    if !arrival.check_m_key && request == (Class::SubnLidRouted, Method::Get, smp::GUID_INFO) {
        events::on_guids_read(core, input.function());
    }
    let is_set = mad.is_smp() && mad.get(Mad::METHOD) == Method::Set;
    let before = is_set.then(|| core.ports.node[PORT].settings());
    if !(core.ports.node).answer(&arrival, &mut mad, |_, _| {
        Err(mad::Status::UnsupportedAttribute)
    }) {
        return Err(Status::BadPkt);
    }
    if let Some(before) = before {
        let reregister = (mad.get(Mad::ATTRIBUTE), mad.get(Mad::STATUS))
            == (smp::PORT_INFO, mad::Status::Success)
            && mad
                .part::<PortInfo>(Mad::DATA)
                .get(PortInfo::CLIENT_REREGISTER);
        events::report_settings(core, &before, reregister);
        ports::report_changes(core);
    }
    Ok(Output::default().with(MadIfcOut::RESPONSE_MAD_PACKET, &mad))
}

/// Whether a QP hears its own packets was fixed when it was created.
pub fn attach_or_detach(card: &mut Card, input: &Input) -> Outcome {
    let command: McgIn = input.record()?;
    let qpn = Qpn(command.get(McgIn::QPN));
    let [prefix, guid] = command
        .part::<[[u8; 8]; 2]>(McgIn::MULTICAST_GID)
        .map(u64::from_be_bytes);
    let qp = (card.qps.get(qpn)).filter(|qp| qp.endpoint.owner == input.function());
    let context = &qp.ok_or(Status::BadResource)?.endpoint.card;
    if context.service() != ServiceType::Ud {
        return Err(Status::BadParam);
    }
    let (mgid, adapter) = (Gid { prefix, guid }, &card.core.adapter);
    if input.opcode() == Opcode::DetachFromMcg {
        return card.steering.groups.detach(mgid, qpn).and(DONE);
    }
    let member = Member {
        qpn,
        block_loopback: context.current().get(Qpc::BLOCK_LB_MC),
        port: None,
    };
    (card.steering.groups.attach(
        mgid,
        member,
        &adapter.capabilities.limits,
        &adapter.vhcas[input.function()].objects.quota,
    ))
    .and(DONE)
}
