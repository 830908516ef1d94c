//! `hcasim trace`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Subcommand;
use hcasim::lab::trace::{self, Filter, ShowError};

use super::refuse_file;

#[derive(Subcommand)]
pub enum Verb {
    /// Print a line for each record
    Show {
        /// What --trace wrote, or - for standard input
        file: PathBuf,

        /// Kinds of record and FIELD=VALUE terms, such as command,reply,node=0,qp=0x48
        #[arg(long)]
        filter: Option<Filter>,
    },
}

pub fn trace(Verb::Show { file, filter }: Verb) -> ExitCode {
    let input: Box<dyn BufRead> = match file.to_str() {
        Some("-") => Box::new(io::stdin().lock()),
        _ => Box::new(BufReader::new(
            File::open(&file).unwrap_or_else(|error| refuse_file(&file, error)),
        )),
    };
    match trace::show(
        input,
        &filter.unwrap_or_default(),
        BufWriter::new(io::stdout().lock()),
    ) {
        Err(ShowError::Io(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => refuse_file(&file, error),
        Ok(()) => ExitCode::SUCCESS,
    }
}
