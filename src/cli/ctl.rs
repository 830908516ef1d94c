//! `hcasim ctl`, and `hcasim-ctl` in a guest.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::builder::PossibleValue;
use clap::{Args, Parser, Subcommand, ValueEnum};
use hcasim::daemon::{self, AnyRequest, Controller, Reply};
use hcasim::fabric::Request;
use hcasim::hca::{Dump, Event};
use hcasim::lab;

use super::{BAD_USAGE, CANNOT_RUN, text::files};
use crate::vm::has_control_socket;

const LONGEST_RULES: usize = 100 << 10;

#[derive(Args)]
pub struct Options {
    /// The directory that `serve` or `run` was given
    #[arg(long, env = "HCASIM_DIR", default_value = ".")]
    dir: PathBuf,

    #[command(flatten)]
    query: Query,
}

/// Look into, or change, this guest's fabric
#[derive(Parser)]
#[command(name = "hcasim-ctl", no_binary_name = true)]
struct GuestOptions {
    #[command(flatten)]
    query: Query,
}

#[derive(Args)]
struct Query {
    /// Print a JSON array with an object for each row
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each port that has a cable
    Status,
    /// Pull a cable, put it back, or set how fast it is
    #[command(after_help = "Example:\n  hcasim ctl link set node1:1 rate=800Mbit latency=2ms")]
    Link {
        #[arg(ignore_case = true)]
        state: LinkState,
        /// Either end, such as node1:1. A node with no guest goes by its name in the topology, or by its GUID
        #[arg(value_name = "NODE:PORT", value_parser = parse_port)]
        port: (String, u8),
        /// For set: rate=RATE and latency=TIME. Either may be none
        #[arg(value_name = "KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Show a table of a card
    Dump {
        #[arg(ignore_case = true)]
        what: Dump,
        /// Such as node0
        node: String,
        /// Only the rows of this PCI function: 0 is the PF, and VFs count from 1
        #[arg(long)]
        function: Option<u8>,
    },
    /// Add, show or remove fault rules
    #[command(subcommand)]
    Rule(RuleVerb),
    /// Make something happen to a card now
    #[command(after_long_help = events())]
    Inject {
        /// Such as node0
        node: String,
        /// Such as port_down or catastrophic_error; --help lists them
        event: String,
        /// The number of the QP, CQ, SRQ or vector; port=N; value=N; after=TIME; or a MAD's fields
        #[arg(value_name = "NUMBER|KEY=VALUE")]
        settings: Vec<String>,
    },
    /// Count the driver violations so far
    Violations,
    /// Show the firmware commands that are still open, and what rules hold or delay
    Pending,
    /// Put a line in the trace; in a guest, hcasim-mark does it with the node's number
    Mark {
        /// The node that it is about
        #[arg(long, value_name = "N")]
        node: Option<usize>,
        #[arg(required = true)]
        text: Vec<String>,
    },
}

#[derive(Subcommand)]
enum RuleVerb {
    /// Add the rules of a file, or one whose keys are the arguments
    #[command(after_help = r#"Example:
  hcasim ctl rule add 'when = { command = "SW2HW_CQ" }' times=1 'then = { status = "INTERNAL_ERR" }'"#)]
    Add {
        /// A file, - for standard input, or lines of TOML
        #[arg(required = true, value_name = "FILE|KEY=VALUE")]
        lines: Vec<String>,
    },
    /// Show each rule, and how often it has fired
    List,
    /// Remove a rule or all of them, and let go of what they hold
    Clear {
        /// Its id or its name
        rule: Option<String>,
    },
    /// Let go of what a rule holds, or what all of them hold
    Release {
        /// Its id or its name
        rule: Option<String>,
    },
}

fn events() -> String {
    let line = |event: PossibleValue| {
        format!(
            "\n  {:<27}{}",
            event.get_name(),
            event.get_help().cloned().unwrap_or_default()
        )
    };
    Event::value_variants()
        .iter()
        .filter_map(Event::to_possible_value)
        .map(line)
        .fold("Events:".into(), |text, line| text + &line)
}

impl Verb {
    fn request(self) -> Result<AnyRequest, String> {
        use AnyRequest::{Fabric, Lab};
        Ok(match self {
            Self::Status => Fabric(Request::Status),
            Self::Link {
                state,
                ref settings,
                ..
            } if settings.is_empty() == (state == LinkState::Set) => {
                return Err(
                    "`link set` takes rate=RATE or latency=TIME, and `up` and `down` take neither"
                        .into(),
                );
            }
            Self::Link {
                state: LinkState::Set,
                port: (node, port),
                settings,
            } => Fabric(Request::LinkSet {
                node,
                port,
                settings: pairs(&settings, "rate")?,
            }),
            Self::Link {
                state,
                port: (node, port),
                ..
            } => Fabric(Request::Link {
                node,
                port,
                up: state == LinkState::Up,
            }),
            Self::Mark { node, text } => Lab(lab::Request::Mark {
                node,
                text: text.join(" "),
            }),
            Self::Dump { what, node, .. } => Fabric(Request::Dump { what, node }),
            Self::Rule(RuleVerb::Add { lines }) => Lab(lab::Request::RuleAdd {
                text: rule_text(&lines)?,
            }),
            Self::Rule(RuleVerb::List) => Lab(lab::Request::RuleList),
            Self::Rule(RuleVerb::Clear { rule }) => Lab(lab::Request::RuleClear { rule }),
            Self::Rule(RuleVerb::Release { rule }) => Lab(lab::Request::RuleRelease { rule }),
            Self::Violations => Lab(lab::Request::Violations),
            Self::Pending => Lab(lab::Request::Pending),
            Self::Inject {
                node,
                event,
                settings,
            } => Lab(lab::Request::Inject {
                node,
                event,
                settings: pairs(&settings, "number")?,
            }),
        })
    }
}

/// A word with no key is the value of `bare`.
fn pairs(words: &[String], bare: &str) -> Result<BTreeMap<String, String>, String> {
    let mut pairs = BTreeMap::new();
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((bare, word));
        if key == "event" || pairs.insert(key.to_owned(), value.to_owned()).is_some() {
            return Err(format!("`{key}` is given twice"));
        }
    }
    Ok(pairs)
}

/// Files have been replaced by their text already.
fn rule_text(lines: &[String]) -> Result<String, String> {
    let text = lines.join("\n");
    if text.len() > LONGEST_RULES {
        return Err("`rule add` takes at most 100 KiB at a time".into());
    }
    match lines.iter().find(|line| !line.contains(['=', '\n'])) {
        Some(word) => Err(format!(
            "\"{word}\" is neither a file with rules nor a line such as times=1"
        )),
        None => Ok(text),
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LinkState {
    Down,
    Up,
    Set,
}

fn parse_port(text: &str) -> Result<(String, u8)> {
    let parsed = text
        .rsplit_once(':')
        .and_then(|(node, port)| Some((node.to_owned(), port.parse().ok()?)));
    parsed.context("give a node and a port number, such as node1:1")
}

impl Query {
    /// Returns the exit status, and the text for stdout if that is 0, or else for stderr.
    fn ask(self, send: impl FnOnce(AnyRequest) -> Result<Reply>) -> Result<(u8, Vec<u8>)> {
        let function = match self.verb {
            Verb::Dump { function, .. } => function,
            _ => None,
        };
        let mut reply = self
            .verb
            .request()
            .map_or_else(|cause| Ok(Reply::Error(cause)), send)?;
        if let (Reply::Rows(rows), Some(function)) = (&mut reply, function) {
            if rows.iter().all(|row| row.get("function").is_some()) {
                rows.retain(|row| row["function"] == function);
            } else {
                let cause = "--function goes with qp, cq and mr, and a ConnectX-5's eth and flows";
                reply = Reply::Error(cause.into());
            }
        }
        Ok(match reply {
            Reply::Error(cause) => (BAD_USAGE, format!("hcasim: {cause}\n").into()),
            Reply::Rows(rows) => (0, super::text::rows::render(&rows, self.json)?),
        })
    }
}

pub fn ctl(mut options: Options) -> Result<ExitCode> {
    if let Verb::Rule(RuleVerb::Add { lines }) = &mut options.query.verb {
        let mut length = 0;
        for line in lines {
            let path = Path::new(if line == "-" { "/dev/stdin" } else { line });
            // What is too long already is refused below.
            if path.exists() && length <= LONGEST_RULES {
                *line = files::read(path);
            }
            length += line.len();
        }
    }
    let send = |request| {
        let dir = &options.dir;
        let reply = match has_control_socket(dir)? {
            true => daemon::send(dir, &request),
            false => Err(anyhow!("no fabric is running in {}", dir.display())),
        };
        reply.context("give --dir the directory of a running `hcasim serve` or `hcasim run --dir`")
    };
    let (status, text) = options.query.ask(send)?;
    match status {
        0 => io::stdout().write_all(&text)?,
        _ => io::stderr().write_all(&text)?,
    }
    Ok(status.into())
}

/// Serves one call of `hcasim-ctl`.
pub fn for_guest(controller: &Controller, arguments: Vec<String>) -> (u8, Vec<u8>) {
    match GuestOptions::try_parse_from(arguments) {
        Ok(options) => options
            .query
            .ask(|request| controller.send(request))
            .unwrap_or_else(|error| (CANNOT_RUN, format!("hcasim: {error:#}\n").into())),
        Err(error) => (
            if error.use_stderr() { BAD_USAGE } else { 0 },
            error.to_string().into(),
        ),
    }
}
