//! IPoIB child interfaces, all in one IP subnet, so that only their P_Keys keep them apart.

use super::{FULL, can_talk, keys};
use crate::harness::Cluster;
use crate::trio::{NODES, assert_rows, rows};

/// A child interface, in a network namespace of its own.
#[derive(Clone, Copy, PartialEq)]
struct Child {
    node: usize,
    key: usize,
}

impl Child {
    /// The last byte of its address, and its namespace's name.
    fn host(self) -> usize {
        10 * (self.key & !FULL) + self.node
    }
}

pub fn children(cluster: &Cluster) {
    // Where a port has both copies of a key, IPoIB takes the full one.
    let is_used = |&[node, key]: &[usize; 2]| {
        key != 0xffff && (key & FULL != 0 || !keys().any(|other| other == [node, key | FULL]))
    };
    let children = Vec::from_iter(
        keys()
            .filter(is_used)
            .map(|[node, key]| Child { node, key }),
    );
    let on_each = |script: &dyn Fn(Child) -> String| {
        let jobs: [_; NODES] = std::array::from_fn(|node| {
            let own = children.iter().filter(|child| child.node == node);
            let scripts = own.map(|&child| format!("own={}\n{}\n", child.host(), script(child)));
            cluster.spawn(node, &String::from_iter(scripts))
        });
        jobs.map(|job| job.succeed())
    };
    let others = |child: Child, reachable: bool| {
        let is_chosen = move |other: &&Child| {
            other.node != child.node && can_talk(child.key, other.key) == reachable
        };
        children.iter().filter(is_chosen).map(|other| other.host())
    };

    on_each(&|child| {
        format!(
            "ip netns add $own
             ip link add link ib0 name child type ipoib pkey {:#x}
             ip link set child netns $own
             ip -n $own address add 10.30.0.$own/24 dev child
             ip -n $own link set child up
             until [[ $(ip -n $own link show child) == *'state UP'* ]]; do sleep 0.1; done",
            child.key | FULL
        )
    });
    // Each packet starts with an ARP request, which leaves an entry if it gets to its target.
    // Those that must be answered come last, so the others have had their chance by then.
    on_each(&|child| {
        let hosts =
            |reachable| String::from_iter(others(child, reachable).map(|host| format!(" {host}")));
        format!(
            "ip netns exec $own bash -e -c '
                 for host in {}; do echo >/dev/udp/10.30.0.$host/9; done
                 for host in {}; do ping -n -c 1 -w 300 10.30.0.$host; done'",
            hosts(false),
            hosts(true)
        )
    });
    let neighbours = on_each(&|_| {
        r#"ip -4 -n $own neighbour | sed -n "s/^10.30.0.\([0-9]*\) .*lladdr.*/knows $own \1/p"
           ip -n $own link delete child
           ip netns delete $own"#
            .into()
    });
    let pairs = |&child: &Child| others(child, true).map(move |host| [child.host(), host]);
    let want = Vec::from_iter(children.iter().flat_map(pairs));
    assert_rows("neighbours", &rows(&neighbours, "knows"), &want);
}
