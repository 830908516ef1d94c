//! A file of records that ends with an error, and takes nothing with it, when a write fails.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub struct Output {
    path: PathBuf,
    what: &'static str,
    /// `None` after a failure.
    file: Option<File>,
    written: u64,
}

impl Output {
    pub fn create(path: &Path, what: &'static str, header: &[u8]) -> io::Result<Self> {
        let mut file = File::create(path)?;
        file.write_all(header)?;
        Ok(Self {
            path: path.to_owned(),
            what,
            file: Some(file),
            written: header.len() as u64,
        })
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    pub fn write(&mut self, records: &[u8]) {
        let Some(file) = &mut self.file else { return };
        match file.write_all(records) {
            Ok(()) => self.written += records.len() as u64,
            Err(error) => self.end(error),
        }
    }

    pub fn end(&mut self, error: impl Display) {
        if let Some(file) = self.file.take() {
            // Half a record would make readers complain. A pipe cannot be cut, and has lost its reader.
            let _ = file.set_len(self.written);
            log::error!(
                "cannot write {}: {error}; the {} ends here",
                self.path.display(),
                self.what
            );
        }
    }
}
