//! The card's objects, as rows for people and scripts.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::abi::{QpContext, QpPath};
use super::steering::{Member, Steering};
use super::table::Numbers;
use super::{Hca, Link, PORTS};
use crate::ib::{Gid, Layout};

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
    /// Ethernet ports, with their MAC and VLAN tables
    Eth,
    /// Which QPs get which Ethernet frames
    Flows,
    /// How many objects of each kind the driver has yet to free
    Objects,
}

/// A name from `abi`, as the output spells it.
pub(super) fn name(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

impl Hca {
    /// How long a table is, if the guest can make it long. It costs far less than the rows.
    pub(crate) fn dump_len(&self, what: Dump) -> usize {
        match what {
            Dump::Qp => self.qps.numbers().len(),
            Dump::Cq => self.res.cqs.len(),
            Dump::Mr => self.res.tpt.numbers().len(),
            Dump::Mcg => self.steering.attachments().count(),
            Dump::Flows => self.steering.ethernet_members(),
            Dump::Pkeys | Dump::Counters | Dump::Eth | Dump::Objects => 0,
        }
    }

    pub(crate) fn dump(&self, what: Dump) -> Vec<Value> {
        match what {
            Dump::Qp => self.dump_qps(),
            Dump::Cq => {
                let cqs = self.res.cqs.iter();
                cqs.map(|(cqn, cq)| cq.dump(cqn)).collect()
            }
            Dump::Objects => self
                .census()
                .map(|(kind, count)| json!({"kind": kind, "count": count}))
                .collect(),
            Dump::Mr => self.res.tpt.dump(),
            Dump::Mcg => self.dump_groups(),
            Dump::Pkeys => (1..=PORTS).flat_map(|port| self.dump_pkeys(port)).collect(),
            Dump::Counters => (1..=PORTS).map(|port| self.dump_counters(port)).collect(),
            Dump::Eth => (1..=PORTS)
                .filter(|&port| self.link(port) == Link::Eth)
                .map(|port| self.res.eth[port].dump(port))
                .collect(),
            Dump::Flows => self.steering.dump_ethernet(),
        }
    }

    fn dump_groups(&self) -> Vec<Value> {
        let steering = match self.steering {
            Steering::Groups(_) => "b0",
            Steering::DeviceManaged(_) => "dmfs",
        };
        let row = |(gid, member): (Gid, Member)| {
            json!({
                "mgid": gid.to_string(),
                "qpn": member.qpn,
                "blck_lb": member.block_loopback,
                "steering": steering,
            })
        };
        self.steering.attachments().map(row).collect()
    }

    fn dump_pkeys(&self, port: u8) -> impl Iterator<Item = Value> {
        let pkeys = self.res.node[port].pkeys.iter().enumerate();
        let valid = pkeys.filter(|(_, pkey)| pkey.partition() != 0);
        valid.map(move |(index, pkey)| {
            json!({
                "port": port,
                "index": index,
                "pkey": format!("{:#06x}", pkey.0),
                "full": pkey.is_full(),
            })
        })
    }

    fn dump_counters(&self, port: u8) -> Value {
        let mut row = self.res.node[port].dump_counters(port);
        if self.link(port) == Link::Eth {
            self.res.eth[port].statistics.dump(&mut row);
        }
        row
    }

    fn dump_qps(&self) -> Vec<Value> {
        use QpContext as C;
        let blocking = self
            .steering
            .attachments()
            .filter(|(_, member)| member.block_loopback);
        let blocking: rustc_hash::FxHashSet<u32> = blocking.map(|(_, member)| member.qpn).collect();
        let row = |qp: &super::qp::Qp| {
            let (context, path) = (qp.query(), qp.path());
            json!({
                "qpn": qp.qpn,
                "type": name(qp.service()),
                "state": name(qp.state()),
                "port": qp.port(),
                "pkey_index": path.get(QpPath::PKEY_INDEX),
                "dlid": path.get(QpPath::DLID).0,
                "remote_qpn": context.get(C::REMOTE_QPN),
                "pd": context.get(C::PD),
                "send_cqn": context.get(C::SEND_CQN),
                "recv_cqn": context.get(C::RECEIVE_CQN),
                "send_psn": context.get(C::NEXT_SEND_PSN).0,
                "recv_psn": context.get(C::NEXT_RECEIVE_PSN).0,
                "blck_lb": blocking.contains(&qp.qpn) || path.checks_source(),
                "function": qp.owner.0,
            })
        };
        self.qps.iter().map(row).collect()
    }
}
