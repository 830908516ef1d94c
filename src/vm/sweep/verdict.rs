//! Comparing a run in which a command failed with the clean one. This does no I/O.

use std::fmt;

use super::leaks::{Census, Excess};
use super::rig::Run;

type Frees<'a> = &'a dyn Fn(usize, &str) -> bool;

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

    /// `frees` tells whether the failed command's job was to free one of a node's objects of a kind.
    /// With `strict`, any violation that the clean run did not have is a finding.
    pub fn of(run: &Run, clean: &Run, strict: bool, frees: Frees) -> Self {
        let mut verdict = Self::of_kernel(run);
        verdict.add_leaks(Harm::LeakAtClose, frees, &run.abandoned, &clean.abandoned);
        match (&run.state, &clean.state) {
            (Some(own), Some(clean)) if own.surveys == clean.surveys => {
                verdict.add_leaks(Harm::LeakAtEnd, frees, &own.objects, &clean.objects);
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

    fn add_leaks(&mut self, harm: Harm, frees: Frees, own: &Census, clean: &Census) {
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
            if frees(node, kind) {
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

#[cfg(test)]
mod tests {
    use super::super::rig::State;
    use super::*;

    fn census(objects: &[(&str, u64)]) -> Census {
        let mut census = Census::default();
        objects
            .iter()
            .for_each(|&(kind, count)| census.add(0, kind, count));
        census
    }

    fn ending_with(survey: &str, objects: &[(&str, u64)]) -> Run {
        let state = State {
            surveys: vec![survey.to_owned()],
            objects: census(objects),
            ..State::default()
        };
        Run {
            state: Some(state),
            ..Run::default()
        }
    }

    /// Of a run in which HW2SW_CQ failed.
    fn judge(run: &Run, clean: &Run, strict: bool) -> (Vec<String>, Vec<String>) {
        let verdict = Verdict::of(run, clean, strict, &|_, kind| kind == "CQ");
        (
            verdict.findings.iter().map(Finding::to_string).collect(),
            verdict.notes,
        )
    }

    #[test]
    fn a_leak_is_what_neither_the_clean_run_nor_the_failed_command_explains() {
        let clean = ending_with("same", &[("QP", 4), ("CQ", 4), ("EQ", 3)]);
        let run = ending_with("same", &[("QP", 6), ("CQ", 5), ("EQ", 0)]);
        let (findings, notes) = judge(&run, &clean, false);
        assert_eq!(
            findings,
            ["leak on node0: 2 QP more than in the clean run when CMD had ended"]
        );
        assert_eq!(
            notes,
            ["the CQ that the failed command could not free was there when CMD had ended"]
        );
    }

    #[test]
    fn a_failed_command_explains_only_one_object() {
        let run = Run {
            abandoned: census(&[("CQ", 3)]),
            ..Run::default()
        };
        let leak = "leak on node0: 2 CQ more than in the clean run when the driver closed the card";
        assert_eq!(judge(&run, &Run::default(), false).0, [leak]);
    }

    #[test]
    fn objects_of_a_job_that_did_not_clean_up_are_no_leak() {
        let run = ending_with("2 processes", &[("QP", 2)]);
        let (findings, notes) = judge(&run, &ending_with("0 processes", &[]), false);
        assert!(findings.is_empty());
        assert!(notes[0].contains("not counted, since CMD left node0 with 2 processes"));
    }

    #[test]
    fn a_new_violation_is_a_finding_only_when_strict() {
        let with = |names: &[&str]| Run {
            violations: names
                .iter()
                .map(|&name| ((0, name.into()), name.into()))
                .collect(),
            ..Run::default()
        };
        let (run, clean) = (with(&["old", "new"]), with(&["old"]));
        let new = vec!["violation on node0: new".to_owned()];
        assert_eq!(judge(&run, &clean, false), (vec![], new.clone()));
        assert_eq!(judge(&run, &clean, true), (new, vec![]));
    }
}
