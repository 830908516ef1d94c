//! A file of records that ends with an error, and takes nothing with it, when a write fails.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct Output {
    path: PathBuf,
    what: &'static str,
    /// `None` after a failure.
    file: Option<File>,
    written: u64,
    pub has_failed: Arc<AtomicBool>,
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
            has_failed: Arc::default(),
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

    pub fn end(&mut self, error: io::Error) {
        if let Some(file) = self.file.take() {
            // Half a record would make readers complain. A pipe cannot be cut, and has lost its reader.
            let _ = file.set_len(self.written);
            // A reader that leaves has all that it wants.
            if error.kind() != ErrorKind::BrokenPipe {
                self.has_failed.store(true, Ordering::Relaxed);
            }
            log::error!(
                "cannot write {}: {error}; the {} ends here",
                self.path.display(),
                self.what
            );
        }
    }
}
