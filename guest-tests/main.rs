//! Tests in real guests, with the stock drivers and tools.
//!
//! `cargo test --release --test guest -- [FILTER]` runs them; `--include-ignored` adds the slow ones.

mod attach;
mod cache;
mod capture;
mod card;
mod checked;
mod command;
mod connectx5;
mod diags;
mod ethernet;
mod exec;
mod faults;
mod harness;
mod hostile;
mod hotplug;
mod installed;
mod kernels;
mod known_bugs;
mod kvm;
mod lifecycle;
mod multicast;
mod paging;
mod partitions;
mod planted;
mod probe;
mod programs;
mod pyverbs;
mod real_card;
mod roce;
mod runner;
mod serve;
mod share;
mod soak;
mod sriov;
mod story;
mod subnet;
mod suite;
mod sweep;
mod trio;
mod ulp;
mod uplink;
mod verbs;
mod verdict;

fn main() -> std::process::ExitCode {
    let topics = [
        probe::tests,
        || card::on_each(|_| verbs::tests()),
        connectx5::tests,
        paging::tests,
        ulp::ucx_modes::tests,
        || card::on_each(ulp::tests),
        || card::on_each(ethernet::tests),
        real_card::tests,
        || card::on_each(|_| programs::tests()),
        pyverbs::tests,
        subnet::tests,
        || card::on_each(|_| diags::tests()),
        || card::on_each(multicast::tests),
        || card::on_each(|_| partitions::tests()),
        sriov::tests,
        sriov::connectx5::tests,
        lifecycle::tests,
        || card::on_each(faults::tests),
        || card::on_each(story::tests),
        command::tests,
        share::tests,
        cache::tests,
        verdict::tests,
        exec::tests,
        runner::tests,
        kernels::tests,
        known_bugs::tests,
        planted::tests,
        serve::tests,
        sweep::tests,
        capture::tests,
        attach::tests,
        kvm::tests,
        hotplug::tests,
        installed::tests,
        || card::on_each(roce::tests),
        || card::on_each(uplink::tests),
        hostile::tests,
        soak::tests,
    ];
    suite::run(topics.iter().flat_map(|tests| tests()).collect())
}
