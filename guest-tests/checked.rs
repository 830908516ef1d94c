//! A pair of `checked_traffic` programs, which go on until they are stopped.
//!
//! It borrows no cluster, since it may outlive one of its guests.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Cluster, Session};

/// The status that `checked_traffic` gives for an error completion, and that of a SIGKILL.
const INTERRUPTIONS: [&str; 2] = ["3", "137"];

/// A guest: its cluster, and its number there.
pub type Guest<'a> = (&'a Cluster, usize);

pub struct Pair {
    /// The server's and the client's.
    logs: [PathBuf; 2],
    seed: u64,
}

impl Pair {
    /// `address` is the server's. No two pairs may have one seed.
    pub fn start(server: Guest, client: Guest, address: &str, seed: u64) -> Self {
        Self::start_with("", server, client, address, seed)
    }

    /// With `variables` in each side's environment.
    pub fn start_with(
        variables: &str,
        server: Guest,
        client: Guest,
        address: &str,
        seed: u64,
    ) -> Self {
        Self::start_by([server.0, client.0], address, seed, |[serve, ask]| {
            server
                .0
                .spawn_server(server.1, &format!("env {variables} {serve}"));
            client.0.spawn(client.1, &format!("env {variables} {ask}"));
        })
    }

    /// `launch` gets the server's command and the client's, to run in these clusters.
    pub fn start_by(
        clusters: [&Cluster; 2],
        address: &str,
        seed: u64,
        launch: impl FnOnce([String; 2]),
    ) -> Self {
        launch(
            [("server", ""), ("client", address)].map(|(side, address)| {
                format!(
                    "sh -c 'echo $$ >{side}{seed}.pid; exec ./checked_traffic {seed} {address}' \
                 >{side}{seed}.log 2>&1 || echo \"status: $?\" >>{side}{seed}.log"
                )
            }),
        );
        let logs = [(clusters[0], "server"), (clusters[1], "client")]
            .map(|(cluster, side)| cluster.session.dir().join(format!("{side}{seed}.log")));
        Self { logs, seed }
    }

    /// A script that kills the `side`, "server" or "client", if it still runs.
    pub fn killer(&self, side: &str) -> String {
        let name = format!("{side}{}", self.seed);
        format!(
            "grep -q ^status: {name}.log || kill -KILL $(<{name}.pid) || true
            until grep -q ^status: {name}.log; do sleep 0.1; done"
        )
    }

    /// Waits until both sides have checked more data. False if either has ended instead.
    pub fn goes_on(&self, session: &Session) -> bool {
        let lines = || [0, 1].map(|side| self.values(side, "checked").len());
        let before = lines();
        // The first new line may be about what was done earlier.
        session.wait_until(&format!("progress in {:?}", self.logs), || {
            let now = lines();
            self.has_ended() || (0..2).all(|side| now[side] >= before[side] + 2)
        });
        !self.has_ended()
    }

    #[track_caller]
    pub fn assert_goes_on(&self, session: &Session) {
        assert!(self.goes_on(session), "{}", self.complaints());
    }

    /// Demands that nothing but an interruption has ended a side. Returns how many bytes were checked.
    #[track_caller]
    pub fn verdict(&self) -> u64 {
        let complaints = self.complaints();
        let mut statuses = (0..2).flat_map(|side| self.values(side, "status"));
        assert!(
            !complaints.contains("corrupt") && statuses.all(|own| INTERRUPTIONS.contains(&&*own)),
            "{complaints}"
        );
        let checked = self.values(1, "checked").pop();
        checked.map_or(0, |bytes| bytes.parse().unwrap())
    }

    /// The address and the key of the server's region.
    pub fn region(&self) -> String {
        self.values(0, "region").remove(0)
    }

    fn has_ended(&self) -> bool {
        (0..2).any(|side| !self.values(side, "status").is_empty())
    }

    fn complaints(&self) -> String {
        let logs = [0, 1].map(|side| format!("{}:\n{}", self.logs[side].display(), self.log(side)));
        let lines = logs.iter().flat_map(|log| log.lines());
        Vec::from_iter(lines.filter(|line| !line.starts_with("checked: "))).join("\n")
    }

    fn values(&self, side: usize, key: &str) -> Vec<String> {
        let log = self.log(side);
        let lines = log.lines().filter_map(|line| line.split_once(": "));
        (lines.filter(|&(own, _)| own == key))
            .map(|(_, value)| value.to_owned())
            .collect()
    }

    fn log(&self, side: usize) -> String {
        fs::read_to_string(&self.logs[side]).unwrap_or_default()
    }
}
