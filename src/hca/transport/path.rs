//! A connected QP's path: addressing what it sends, and checking what it gets.

use crate::hca::Link;
use crate::hca::abi::{EventType, MigrationState, QpContext, QpPath};
use crate::hca::qp::Qp;
use crate::hca::resources::Resources;
use crate::ib::{Bth, Gid, Grh, Headers, Layout, Lrh, Operation, Psn};
use crate::packet::Packet;

impl Qp {
    /// Sets the headers for a whole message to the peer.
    #[inline]
    pub(super) fn address(
        &self,
        res: &Resources,
        operation: Operation,
        psn: Psn,
        packet: &mut Packet,
    ) {
        let (path, port) = (self.path(), &res.node[self.port()]);
        let dgid = Gid {
            prefix: path.get(QpPath::DGID_PREFIX),
            guid: path.get(QpPath::DGID_GUID),
        };
        let grh = |sgid| {
            let class = path.get(QpPath::TCLASS_FLOW_LABEL);
            Grh::new(sgid, dgid, class, path.get(QpPath::HOP_LIMIT))
        };
        let (ethernet, gid_index) = (&res.eth[self.port()], path.get(QpPath::GID_INDEX));
        let (eth, lrh, grh) = match ethernet.link {
            Link::Eth => (
                Some(self.ethernet_to_peer(ethernet)),
                Lrh::default(),
                Some(grh(ethernet.gid(gid_index))),
            ),
            Link::Ib => (
                None,
                Lrh {
                    vl: 0,
                    sl: path.get(QpPath::SL),
                    dlid: path.get(QpPath::DLID),
                    slid: port.lid(path.get(QpPath::PATH_BITS)),
                },
                path.get(QpPath::GRH).then(|| grh(port.gid(gid_index))),
            ),
        };
        packet.mtu = self.mtu();
        packet.headers = Headers {
            eth,
            lrh,
            grh,
            bth: Bth {
                transport: self.transport(),
                operation,
                first: true,
                last: true,
                solicited: false,
                mig_req: self.context.get(QpContext::MIGRATION) == MigrationState::Migrated,
                pkey: port.pkey(path.get(QpPath::PKEY_INDEX)),
                dest_qp: self.context.get(QpContext::REMOTE_QPN),
                psn,
            },
            ..Headers::default()
        };
    }

    /// Follows the peer's migration state (17.2.8.3). Returns false if the packet must be dropped.
    #[inline]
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
