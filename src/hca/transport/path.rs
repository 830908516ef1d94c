//! A connected QP's path: addressing what it sends, and checking what it gets.

use crate::hca::Link;
use crate::hca::abi::{EventType, MigrationState, QpContext, QpPath};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{Bth, Gid, Grh, Headers, Layout, Lrh, Operation, Psn};
use crate::packet::Packet;

impl Qp {
    /// The most payload in one run: a multiple of every MTU. It bounds the work of one step, so it
    /// is less where hooks, a capture or Ethernet may take a run apart.
    #[inline(always)]
    pub(super) fn run_bytes(&self, res: &Resources) -> u32 {
        match res.schedule.is_wire_clear && res.eth[self.port()].link == Link::Ib {
            true => 1 << 20,
            false => 256 << 10,
        }
    }

    /// Sets the headers for a whole message to the peer.
    #[inline(always)]
    pub(super) fn address(
        &self,
        res: &Resources,
        operation: Operation,
        psn: Psn,
        packet: &mut Packet,
    ) {
        let (path, port) = (self.path(), &res.node[self.port()]);
        let headers = &mut packet.headers;
        (headers.eth, headers.grh, headers.verbatim) = (None, None, None);
        headers.lrh = Lrh {
            vl: 0,
            sl: path.get(QpPath::SL),
            dlid: path.get(QpPath::DLID),
            slid: port.lid(path.get(QpPath::PATH_BITS)),
        };
        headers.bth = Bth {
            transport: self.transport(),
            operation,
            first: true,
            last: true,
            solicited: false,
            mig_req: self.context.get(QpContext::MIGRATION) == MigrationState::Migrated,
            pkey: port.pkey(path.get(QpPath::PKEY_INDEX)),
            dest_qp: self.context.get(QpContext::REMOTE_QPN),
            psn,
        };
        (headers.deth, headers.reth, headers.xrc_srq, headers.trailer) = Default::default();
        if res.eth[self.port()].link == Link::Eth || path.get(QpPath::GRH) {
            self.address_globally(res, headers);
        }
        packet.mtu = self.mtu();
    }

    /// Adds the GRH, and on Ethernet puts a MAC header in the LRH's place.
    #[inline(never)]
    fn address_globally(&self, res: &Resources, headers: &mut Headers) {
        let (path, ethernet) = (self.path(), &res.eth[self.port()]);
        let gid_index = path.get(QpPath::GID_INDEX);
        let sgid = match ethernet.link {
            Link::Eth => {
                (headers.eth, headers.lrh) =
                    (Some(self.ethernet_to_peer(ethernet)), Lrh::default());
                ethernet.gid(gid_index)
            }
            Link::Ib => res.node[self.port()].gid(gid_index),
        };
        let dgid = Gid {
            prefix: path.get(QpPath::DGID_PREFIX),
            guid: path.get(QpPath::DGID_GUID),
        };
        let class = path.get(QpPath::TCLASS_FLOW_LABEL);
        headers.grh = Some(Grh::new(sgid, dgid, class, path.get(QpPath::HOP_LIMIT)));
    }

    /// Follows the peer's migration state (17.2.8.3). Returns false if the packet must be dropped.
    #[inline(always)]
    pub(super) fn follow_migration(
        &mut self,
        res: &mut Resources,
        port: u8,
        headers: &Headers,
    ) -> bool {
        match (self.context.get(QpContext::MIGRATION), headers.bth.mig_req) {
            (MigrationState::Rearm, false) => self
                .context
                .set(QpContext::MIGRATION, MigrationState::Armed),
            (MigrationState::Armed, true) => {
                let path: QpPath = self.context.part(QpContext::ALTERNATE_PATH);
                let expected = (
                    path.port(),
                    path.get(QpPath::DLID),
                    res.node[port].lid(path.get(QpPath::PATH_BITS)),
                );
                if (port, headers.lrh.slid, headers.lrh.dlid) != expected {
                    res.raise(EventType::PathMigrationFailed, self.qpn);
                    return false;
                }
                self.migrate(res);
            }
            _ => {}
        }
        true
    }
}
