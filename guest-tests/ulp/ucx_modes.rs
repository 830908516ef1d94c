//! UCX on a ConnectX-5, with each of its ways to make queues and to register memory.

use super::fabric_libraries::run_batch;
use super::{mpi, with_mpi};
use crate::card::CONNECTX5;
use crate::ethernet::ETHERNET;
use crate::harness::Cluster;
use crate::suite::Test;

/// The kernel serves page faults only for the QPs that it has made, so UCX must make none itself.
const PAGING: &str = "-x UCX_REG_NONBLOCK_MEM_TYPES=host -x UCX_IB_MLX5_DEVX_OBJECTS=";

/// What the card must see if, and only if, the test has asked for it.
const SIGNS: [&str; 3] = [
    "packet = 'dc'",
    "command = 'CREATE_QP', qpc_dbr_umem_valid = 1",
    "event = 'PAGE_FAULT'",
];

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for transport in ["rc_mlx5", "dc_mlx5"] {
        for (mode, devx, is_paging) in [
            ("with_devx", 'y', false),
            ("without_devx", 'n', false),
            ("paging_with_devx", 'y', true),
            ("paging_without_devx", 'n', true),
        ] {
            let options = format!(
                "-x UCX_IB_MLX5_DEVX={devx} {}",
                if is_paging { PAGING } else { "" }
            );
            let signs = [transport == "dc_mlx5", devx == 'y' && !is_paging, is_paging];
            let body = move |cluster: &Cluster| check(cluster, transport, &options, signs);
            tests.push(with_mpi(&format!("ucx::{transport}_{mode}"), body).options(CONNECTX5));
        }
    }
    let dc = |cluster: &Cluster| {
        check(
            cluster,
            "dc_mlx5",
            "-x UCX_IB_MLX5_DEVX=y",
            [true, true, false],
        )
    };
    tests.push(
        with_mpi("ucx::dc_mlx5_over_roce", dc)
            .options(CONNECTX5)
            .options(ETHERNET),
    );
    tests
}

fn check(cluster: &Cluster, transport: &str, options: &str, signs: [bool; 3]) {
    // Without DEVX, UCX has no remote flush on any card, and its protocols' tests of puts ask for one.
    let perftest = || {
        let transports = format!("{transport},ud_mlx5 {options}");
        run_batch(
            cluster,
            &transports,
            "",
            &[("tag_lat", 8), ("tag_bw", 1 << 18), ("ucp_get", 1 << 16)],
        );
        let direct = format!("-d $HCASIM_DEVICE:1 -x {transport}");
        let mut tests = vec![("put_bw -D zcopy", 1 << 16), ("am_bw -D bcopy", 2000)];
        // Without DEVX, UCX 1.18 adds the offset of an atomic key that it never made, and aims past the buffer.
        tests.extend(options.contains("DEVX=y").then_some(("fadd", 8)));
        run_batch(cluster, &transports, &direct, &tests);
    };
    let all_reduce = || {
        mpi::all_reduce(
            cluster,
            &format!("{} {options}", mpi::ucx([transport, "ud_mlx5"])),
        )
    };
    for work in [&perftest as &dyn Fn(), &all_reduce] {
        let counts = cluster.count(SIGNS, work);
        assert_eq!(counts.map(|count| count > 0), signs, "{counts:?}");
    }
}
