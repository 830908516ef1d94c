//! Comparing a run in which a command failed with the clean one. This does no I/O.

use std::fmt;

use hcasim::lab::sweep::Case;

use super::leaks::{Census, Excess};
use super::rig::Run;

/// The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    Oops,
    Warning,
    Hang,
    /// The driver closed the card over objects.
    LeakAtClose,
    /// Objects were still there when the job had ended.
    LeakAtEnd,
    Violation,
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Oops => "oops",
            Self::Warning => "warning",
            Self::Hang => "hang",
            Self::LeakAtClose | Self::LeakAtEnd => "leak",
            Self::Violation => "violation",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub harm: Harm,
    pub node: usize,
    pub text: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on node{}: {}", self.harm, self.node, self.text)
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    /// The worst first.
    pub findings: Vec<Finding>,
    /// What is out of the ordinary, but is not held against the driver.
    pub notes: Vec<String>,
}

impl Verdict {
    /// What needs no clean run to be seen.
    pub fn of_kernel(run: &Run) -> Self {
        let mut verdict = Self::default();
        for (harm, seen) in [
            (Harm::Oops, &run.oopses),
            (Harm::Warning, &run.warnings),
            (Harm::Hang, &run.hangs),
        ] {
            for (node, text) in seen {
                verdict.find(harm, *node, text.clone());
            }
        }
        verdict
    }

    /// With `strict`, any violation that the clean run did not have is a finding.
    pub fn of(case: &Case, run: &Run, clean: &Run, strict: bool) -> Self {
        let mut verdict = Self::of_kernel(run);
        verdict.add_leaks(Harm::LeakAtClose, case, &run.abandoned, &clean.abandoned);
        match (&run.state, &clean.state) {
            (Some(own), Some(clean)) if own.surveys == clean.surveys => {
                verdict.add_leaks(Harm::LeakAtEnd, case, &own.objects, &clean.objects);
            }
            // Whatever CMD has left running may own the objects.
            (Some(own), Some(clean)) => {
                let pairs = own.surveys.iter().zip(&clean.surveys).enumerate();
                for (node, (own, clean)) in pairs.filter(|(_, (own, clean))| own != clean) {
                    verdict.notes.push(format!(
                        "objects were not counted, since CMD left node{node} with {own}, and in the clean run with {clean}"
                    ));
                }
            }
            _ => {}
        }
        for (key @ (node, _), text) in &run.violations {
            match (clean.violations.contains_key(key), strict) {
                (true, _) => {}
                (false, true) => verdict.find(Harm::Violation, *node, text.clone()),
                (false, false) => verdict
                    .notes
                    .push(format!("violation on node{node}: {text}")),
            }
        }
        verdict
    }

    fn find(&mut self, harm: Harm, node: usize, text: String) {
        self.findings.push(Finding { harm, node, text });
    }

    fn add_leaks(&mut self, harm: Harm, case: &Case, own: &Census, clean: &Census) {
        let when = match harm {
            Harm::LeakAtClose => "the driver closed the card",
            _ => "CMD had ended",
        };
        for Excess {
            node,
            kind,
            mut count,
        } in own.beyond(clean)
        {
            if case.frees(node, kind) {
                count -= 1;
                self.notes.push(format!(
                    "the {kind} that the failed command could not free was there when {when}"
                ));
            }
            if count > 0 {
                self.find(
                    harm,
                    node,
                    format!("{count} {kind} more than in the clean run when {when}"),
                );
            }
        }
    }
}
