//! The file that a copy writes, which changes only if the copy succeeds.

use std::fs::{self, File, Permissions};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

/// Where the bytes go until the copy is over.
pub struct Destination {
    pub file: File,
    /// The temporary file, and the name that it takes. A device or a pipe is written directly.
    staged: Option<(TempPath, PathBuf)>,
}

impl Destination {
    /// An existing file keeps its permissions, and a new one gets those of the `source`.
    pub fn create(path: &Path, source: Permissions) -> io::Result<Self> {
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            return Err(io::ErrorKind::NotFound.into());
        }
        let existing = fs::metadata(path).ok();
        if existing.is_some() {
            // Replacing a file needs no right to write to it, but a copy should.
            let file = File::options().write(true).open(path)?;
            if !file.metadata()?.is_file() {
                return Ok(Destination::direct(file));
            }
        }
        // A symbolic link stays, and what it names is replaced.
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        fs::metadata(folder)?;
        let staged =
            tempfile::Builder::new().prefix(".tidewire").permissions(source).tempfile_in(folder);
        let (file, staged) =
            staged.map(NamedTempFile::into_parts).map_err(|error| io::Error::from(error.kind()))?;
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok(Destination { file, staged: Some((staged, path)) })
    }

    /// One that is written as the bytes come.
    pub fn direct(file: File) -> Self {
        Destination { file, staged: None }
    }

    /// The temporary file, which should not outlast an interrupt.
    pub fn litter(&self) -> Option<PathBuf> {
        self.staged.as_ref().map(|(staged, _)| staged.to_path_buf())
    }

    /// Puts the finished file in place.
    pub fn commit(self) -> io::Result<()> {
        let Some((staged, path)) = self.staged else { return Ok(()) };
        self.file.sync_all()?;
        Ok(staged.persist(path)?)
    }
}
