//! infiniband-diags and osmtest, against what `two-switches.topo` and `hcasim-ctl` say.

mod agents;
mod links;
mod manager;

use crate::subnet::two_switches::{Fabric, WITH_OPENSM, under_both_sms};
use crate::suite::Test;

type Body = fn(&Fabric);

/// These show what the subnet manager has done, or ask it.
const OF_THE_SM: [(&str, Body); 5] = [
    ("diags::ibroute_and_ibtracert", links::unicast_routes),
    ("diags::ibroute_multicast", links::multicast_routes),
    ("diags::sminfo", manager::sminfo),
    ("diags::saquery", manager::saquery),
    ("diags::saquery_multicast", manager::saquery_multicast),
];

/// These get the same answers under any subnet manager.
const OF_THE_AGENTS: [(&str, Body); 7] = [
    ("diags::iblinkinfo", links::iblinkinfo),
    ("diags::ibportstate", links::ibportstate),
    ("diags::ibqueryerrors", links::ibqueryerrors),
    ("diags::smpquery", agents::smpquery),
    ("diags::smpdump", agents::smpdump),
    ("diags::perfquery", agents::perfquery),
    ("diags::ibping", agents::ibping),
];

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for (name, body) in OF_THE_SM {
        tests.extend(under_both_sms(name, body));
    }
    for (name, body) in OF_THE_AGENTS {
        let [builtin, opensm] = under_both_sms(name, body);
        tests.extend([builtin, opensm.full_only()]);
    }
    tests.extend([
        Test::shared("diags::a_guest_drops_an_omni_path_mad", |cluster| {
            agents::omni_path_mad(&Fabric::new(cluster, true));
        })
        .options(WITH_OPENSM)
        .full_only(),
        Test::shared("diags::osmtest", manager::osmtest)
            .options(WITH_OPENSM)
            .full_only(),
    ]);
    tests
}
