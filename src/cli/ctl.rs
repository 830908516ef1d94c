//! `hcasim ctl`, and `hcasim-ctl` in a guest.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};
use hcasim::daemon::{self, Controller, Reply};
use hcasim::fabric::Request;
use hcasim::hca::Dump;
use serde_json::Value;
use tabwriter::TabWriter;

use super::{BAD_USAGE, CANNOT_RUN};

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
    /// Pull a cable, or put it back
    Link {
        #[arg(ignore_case = true)]
        state: LinkState,
        /// Either end, such as node1:1. A node with no guest goes by its name in the topology, or by its GUID
        #[arg(value_name = "NODE:PORT", value_parser = parse_port)]
        port: (String, u8),
    },
    /// Show a table of a card
    Dump {
        #[arg(ignore_case = true)]
        what: Dump,
        /// Such as node0
        node: String,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LinkState {
    Down,
    Up,
}

fn parse_port(text: &str) -> Result<(String, u8)> {
    let parsed = text
        .rsplit_once(':')
        .and_then(|(node, port)| Some((node.to_owned(), port.parse().ok()?)));
    parsed.context("give a node and a port number, such as node1:1")
}

impl Query {
    /// Returns the exit status, and the text for stdout if that is 0, or else for stderr.
    fn ask(self, send: impl FnOnce(Request) -> Result<Reply>) -> Result<(u8, Vec<u8>)> {
        let request = match self.verb {
            Verb::Status => Request::Status,
            Verb::Link {
                state,
                port: (node, port),
            } => Request::Link {
                node,
                port,
                up: state == LinkState::Up,
            },
            Verb::Dump { what, node } => Request::Dump { what, node },
        };
        Ok(match send(request)? {
            Reply::Error(cause) => (BAD_USAGE, format!("hcasim: {cause}\n").into()),
            Reply::Rows(rows) if self.json => (0, format!("{}\n", Value::Array(rows)).into()),
            Reply::Rows(rows) => (0, table(&rows)?),
        })
    }
}

fn table(rows: &[Value]) -> Result<Vec<u8>> {
    let rows = Vec::from_iter(rows.iter().filter_map(Value::as_object));
    let cell = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.replace(char::is_control, " "),
        _ => value.to_string(),
    };
    let headings = rows.first().map(|row| Vec::from_iter(row.keys().cloned()));
    let mut out = TabWriter::new(Vec::new());
    for cells in headings
        .into_iter()
        .chain(rows.iter().map(|row| row.values().map(cell).collect()))
    {
        writeln!(out, "{}", cells.join("\t"))?;
    }
    Ok(out.into_inner()?)
}

pub fn ctl(options: Options) -> Result<ExitCode> {
    let send = |request| {
        daemon::request(&options.dir, &request)
            .context("give --dir the directory of a running `hcasim serve` or `hcasim run --dir`")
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
            .ask(|request| controller.request(request))
            .unwrap_or_else(|error| (CANNOT_RUN, format!("hcasim: {error:#}\n").into())),
        Err(error) => (
            if error.use_stderr() { BAD_USAGE } else { 0 },
            error.to_string().into(),
        ),
    }
}
