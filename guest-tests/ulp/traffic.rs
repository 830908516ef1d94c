//! Which way the bytes went, by the counters of the card and of the network interfaces.

use super::numbers;
use crate::harness::Cluster;

const COUNTERS: &str = "[[ -e /sys/class/net/ib0 ]] && card=ib0 || card=eth1; cat \
    /sys/class/infiniband/$HCASIM_DEVICE/ports/1/counters/port_{xmit,rcv}_data \
    /sys/class/net/{$card,eth0}/statistics/{tx,rx}_bytes";

/// Protocols recover from a failed QP, so only the card can tell of one. Flushes and retries that
/// run out are not among these, since a connection may end with either.
const ERRORS: &str = "case $HCASIM_DEVICE in
    mlx4*) cd /sys/class/infiniband/$HCASIM_DEVICE/hw_counters
        grep . num_cqovf ?q_num_{lle,lpe,lqpoe,rae,rire} sq_num_{bre,mwbe,roe} ;;
    *) cd /sys/class/infiniband/$HCASIM_DEVICE/ports/1/hw_counters
        grep . resp_local_length_error re{q,sp}_remote_access_errors req_remote_invalid_request ;;
    esac";

/// One node's, in bytes.
#[derive(Debug)]
pub struct Traffic {
    pub card_sent: u64,
    pub card_received: u64,
    /// In both directions, over the card's interface and the management network.
    ip: u64,
}

impl Traffic {
    /// What `work` adds on each of the first `N` nodes. Demands that no card saw anything wrong.
    pub fn of<const N: usize>(cluster: &Cluster, work: impl FnOnce()) -> [Self; N] {
        let read = || {
            cluster
                .run_on_each::<N>(COUNTERS)
                .map(|text| numbers::<6>(&text))
        };
        let errors = cluster.run_on_each::<N>(ERRORS);
        let before = read();
        work();
        let after = read();
        assert_eq!(cluster.run_on_each::<N>(ERRORS), errors);
        std::array::from_fn(|node| {
            let added = |counter: usize| after[node][counter] - before[node][counter];
            // A port counts 32-bit words.
            Self {
                card_sent: 4 * added(0),
                card_received: 4 * added(1),
                ip: (2..6).map(added).sum(),
            }
        })
    }

    /// Demands that the card moved `bytes` each way, and that no sizeable part of them was IP.
    #[track_caller]
    pub fn assert_rdma_each_way(&self, bytes: u64) {
        assert!(
            self.card_sent >= bytes && self.card_received >= bytes && self.ip < bytes / 16,
            "{bytes} bytes did not go each way by RDMA: {self:?}"
        );
    }
}
