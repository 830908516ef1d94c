//! The rows that every card shows of its objects. Scripts read them, so each word is spelled out here.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Card, Core};
use crate::ib::{Gid, QpState};
use crate::rdma::{Adapter, Firmware, Member, ObjectKind, Qp};

/// A table of a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Dump {
    /// Queue pairs that are out of reset
    Qp,
    /// Completion queues
    Cq,
    /// Memory regions and windows
    Mr,
    /// Members of multicast groups
    Mcg,
    /// Valid entries of the P_Key tables
    Pkeys,
    /// Port counters
    Counters,
    /// Ethernet ports or vports, with their addresses
    Eth,
    /// Steering rules and flow tables: who gets which Ethernet frames
    Flows,
    /// How many objects of each kind the driver has yet to free
    Objects,
}

fn state_name(state: QpState) -> &'static str {
    match state {
        QpState::Reset => "reset",
        QpState::Init => "init",
        QpState::Rtr => "rtr",
        QpState::Rts => "rts",
        QpState::SqError => "sqerror",
        QpState::SqDrained => "sqdrained",
        QpState::SqDraining => "sqdraining",
        _ => "error",
    }
}

/// `kind` is the card's own name for the QP's type.
pub fn qp<A: Adapter>(qp: &Qp<A>, kind: &str, blocks_loopback: bool) -> Value {
    let (endpoint, attrs, progress) = (&qp.endpoint, qp.attrs(), qp.progress());
    json!({
        "qpn": endpoint.qpn.0,
        "type": kind,
        "state": state_name(endpoint.state()),
        "port": attrs.path.port,
        "pkey_index": attrs.path.pkey_index,
        "dlid": attrs.path.address.dlid.0,
        "remote_qpn": attrs.remote_qpn.0,
        "pd": attrs.pd.0,
        "send_cqn": attrs.send_cq.0,
        "recv_cqn": attrs.receive_cq.0,
        "send_psn": progress.send_psn.0,
        "recv_psn": progress.receive_psn.0,
        "blck_lb": blocks_loopback,
        "function": endpoint.owner.0,
    })
}

pub fn cqs<A: Adapter>(core: &Core<A>) -> Vec<Value> {
    core.cqs.iter().map(|(cqn, cq)| cq.dump(cqn)).collect()
}

/// `steering` is the card's own name for the table that has the member.
pub fn member(mgid: Gid, member: Member, steering: &str) -> Value {
    json!({
        "mgid": mgid.to_string(),
        "qpn": member.qpn.0,
        "blck_lb": member.block_loopback,
        "steering": steering,
    })
}

pub fn objects<A: Firmware>(card: &Card<A>) -> Vec<Value> {
    let row = |(kind, count): (ObjectKind, usize)| json!({"kind": kind.name(), "count": count});
    A::census(card).into_iter().map(row).collect()
}

pub fn pkeys<A: Adapter>(core: &Core<A>) -> Vec<Value> {
    let of_port = |port| {
        let pkeys = core.ports.node[port].pkeys.iter().enumerate();
        let valid = pkeys.filter(|(_, pkey)| pkey.partition() != 0);
        valid.map(move |(index, pkey)| {
            json!({
                "port": port,
                "index": index,
                "pkey": format!("{:#06x}", pkey.0),
                "full": pkey.is_full(),
            })
        })
    };
    core.ports.numbers().flat_map(of_port).collect()
}
