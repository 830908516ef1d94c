//! What `dump` shows of an mlx5 card.

use serde_json::Value;

use super::ifc::Qpc;
use super::{Card, PORT, flow};
use crate::ib::QpState;
use crate::layout::Layout;
use crate::rdma::{Dump, Link, Numbers, dump};

pub fn len(card: &Card, what: Dump) -> usize {
    match what {
        Dump::Qp => card.qps.numbers().len(),
        Dump::Cq => card.core.cqs.len(),
        Dump::Mr => card.core.memory.keys.numbers().len(),
        Dump::Mcg => card.steering.groups.attachments(),
        Dump::Flows => (card.steering.nics.iter())
            .map(|(_, nic)| flow::show::len(&nic.flows))
            .sum(),
        Dump::Pkeys | Dump::Counters | Dump::Eth | Dump::Objects => 0,
    }
}

pub fn rows(card: &Card, what: Dump) -> Vec<Value> {
    let (core, eswitch) = (&card.core, &card.core.adapter.eswitch);
    let is_ethernet = core.adapter.link == Link::Eth;
    match what {
        Dump::Qp => (card.qps.iter())
            .filter(|qp| qp.endpoint.state() != QpState::Reset)
            .map(|qp| {
                let context = &qp.endpoint.card;
                let kind = context.service().to_string().to_lowercase();
                dump::qp(qp, &kind, context.current().get(Qpc::BLOCK_LB_MC))
            })
            .collect(),
        Dump::Cq => dump::cqs(core),
        Dump::Objects => dump::objects(card),
        Dump::Mr => core.memory.keys.dump(),
        Dump::Mcg => (card.steering.groups.iter())
            .map(|(mgid, member)| dump::member(mgid, member, "mcg"))
            .collect(),
        Dump::Pkeys => dump::pkeys(core),
        Dump::Counters => {
            let mut row = core.ports.node[PORT].dump_counters(PORT);
            if is_ethernet {
                eswitch.port.counters.dump(&mut row);
            }
            vec![row]
        }
        Dump::Eth => (eswitch.vports.iter())
            .filter(|(_, vport)| is_ethernet && vport.is_enabled)
            .map(|(function, vport)| vport.dump(function))
            .collect(),
        Dump::Flows => (card.steering.nics.iter())
            .flat_map(|(function, nic)| flow::show::rows(function, nic))
            .collect(),
    }
}
