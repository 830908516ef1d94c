//! The `hcasim` command. `cli` and `vm` are its own, and no part of the library.

mod cli;
mod vm;

fn main() -> std::process::ExitCode {
    cli::main()
}
