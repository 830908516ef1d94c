//! `make bench`: the fabric's speed between two guests, beside the host's `memcpy`.

mod figures;
#[allow(dead_code, unused_imports, reason = "the guest tests use the rest")]
#[path = "../guest-tests/harness/mod.rs"]
mod harness;

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use figures::{SAMPLES, report, sample};
use harness::{Cluster, Session};
use nix::unistd::{SysconfVar, sysconf};

fn main() {
    println!("Median (lowest to highest) of {SAMPLES} samples\n");
    let cluster = Cluster::boot(2, &[]);
    for (label, size, iterations) in [("1 MiB", 1 << 20, 4000), ("64 KiB", 1 << 16, 40_000)] {
        bandwidth(&cluster, label, size, iterations);
    }
    for program in ["ib_write_lat", "ib_read_lat", "ib_send_lat"] {
        let command = format!("{program} --size=2 --iters=1000 --output=latency");
        report(
            &format!("{program}, 2 B"),
            "µs",
            sample(|| perftest(&cluster, &command)),
        );
    }
    for list in [1, 32] {
        let command =
            format!("ib_write_bw --size=8 --iters=128000 --post_list={list} --output=message_rate");
        let rates = sample(|| perftest(&cluster, &command));
        report(&format!("8 B writes, {list} to a post"), "M/s", rates);
    }
    report(
        "idle daemon",
        "% of a core",
        sample(|| idle_percent(&cluster.session)),
    );
    cluster.stop().expect_status(0);
    report("hcasim run -n 2 -- true", "s", sample(start_up_seconds));
}

/// Each sample of the fabric is divided by a `memcpy` taken just before it, on the same busy host.
fn bandwidth(cluster: &Cluster, label: &str, size: u32, iterations: u32) {
    let mut baselines = Vec::new();
    for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw"] {
        let command = format!(
            "{program} --size={size} --iters={iterations} --noPeak --report_gbits --output=bandwidth"
        );
        let mut ratios = Vec::new();
        let speeds = sample(|| {
            let baseline = memcpy_gigabytes_per_second(size, iterations);
            let speed = perftest(cluster, &command) / 8.0;
            baselines.push(baseline);
            ratios.push(speed / baseline);
            speed
        });
        report(&format!("{program}, {label}"), "GB/s", speeds);
        report("", "× memcpy", ratios);
    }
    report(&format!("host memcpy, {label}"), "GB/s", baselines);
    println!();
}

/// As perftest does, this copies one buffer to one other again and again.
fn memcpy_gigabytes_per_second(size: u32, iterations: u32) -> f64 {
    let source = vec![1_u8; size as usize];
    let mut destination = vec![2_u8; size as usize];
    let began = Instant::now();
    for _ in 0..iterations {
        black_box(&mut destination).copy_from_slice(black_box(&source));
    }
    f64::from(size) * f64::from(iterations) / began.elapsed().as_secs_f64() / 1e9
}

/// The one number that `--output` makes the client print.
fn perftest(cluster: &Cluster, command: &str) -> f64 {
    let [_, client] = cluster.pair(&format!("{command} --CPU-freq"));
    let figure = client
        .split_whitespace()
        .last()
        .and_then(|word| word.parse().ok());
    figure.unwrap_or_else(|| panic!("`{command}` printed no figure:\n{client}"))
}

fn idle_percent(session: &Session) -> f64 {
    let ticks_used = || -> f64 {
        let stat = session.proc_file("stat");
        let utime_and_stime = stat.split_whitespace().skip(13).take(2);
        utime_and_stime
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum()
    };
    let ticks_per_second = sysconf(SysconfVar::CLK_TCK).unwrap().unwrap() as f64;
    let (span, before) = (Duration::from_secs(5), ticks_used());
    thread::sleep(span);
    100.0 * (ticks_used() - before) / ticks_per_second / span.as_secs_f64()
}

fn start_up_seconds() -> f64 {
    let began = Instant::now();
    Session::start(&["run", "-n", "2", "--", "true"])
        .finish()
        .expect_status(0);
    began.elapsed().as_secs_f64()
}
