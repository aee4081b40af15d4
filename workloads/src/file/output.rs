//! An output file that appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Where an output will go. A file that it replaces passes on its permissions and owner.
pub struct Output(Place);

enum Place {
    /// A regular file, which is written beside its place and then renamed. Ranks that share one
    /// path each rename a whole file of the same bytes onto it.
    File { path: PathBuf, staged: Option<NamedTempFile> },
    /// A pipe or a device such as `/dev/null`, which a rename would destroy.
    Stream(PathBuf),
}

impl Output {
    /// Checks that `path` can be written, and leaves nothing behind.
    pub fn check(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok();
        if path.as_os_str().as_bytes().ends_with(b"/")
            || path.file_name().is_none()
            || existing.as_ref().is_some_and(|it| it.is_dir())
        {
            return Err(io::Error::other("it names a directory; give a file's name"));
        }
        // These may lead to a regular file, but one that the caller has open and expects to grow.
        let is_descriptor =
            ["/dev/stdout", "/dev/fd", "/proc"].iter().any(|it| path.starts_with(it));
        if existing.as_ref().is_some_and(|it| is_descriptor || !it.is_file()) {
            return Ok(Self(Place::Stream(path.into())));
        }
        if existing.is_some() {
            // A rename would replace even a file that is protected against writing.
            File::options().write(true).open(path)?;
        }
        // Through a symbolic link, the file to replace is the one that it points to.
        let dangling =
            fs::read_link(path).map_or(path.into(), |to| path.with_file_name("").join(to));
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(dangling))?;
        match fs::symlink_metadata(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => drop(temporary_beside(&path)?),
        }
        Ok(Self(Place::File { path, staged: None }))
    }

    /// Writes `parts` one after another. Dropping `self` now takes a regular file back.
    pub fn stage(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        self.stage_with(|writer| parts.iter().try_for_each(|part| writer.write_all(part)))?
    }

    /// As [`stage`](Self::stage), for contents that `write` makes as it goes. The inner error is
    /// its own, and leaves nothing to commit.
    pub fn stage_with<E>(
        &mut self,
        write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
    ) -> io::Result<Result<(), E>> {
        let fill = |file: &File| {
            let mut writer = BufWriter::new(file);
            match write(&mut writer) {
                Ok(()) => writer.flush().map(Ok),
                failed => Ok(failed),
            }
        };
        match &mut self.0 {
            Place::Stream(path) => fill(&File::options().append(true).open(path)?),
            Place::File { path, staged } => {
                let file = temporary_beside(path)?;
                let written = fill(file.as_file())?;
                if written.is_ok() {
                    file.as_file().sync_all()?;
                    *staged = Some(file);
                }
                Ok(written)
            }
        }
    }

    /// Puts what was staged in its place. After a crash the file is the old one or the new one.
    pub fn commit(self) -> io::Result<()> {
        if let Place::File { path, staged: Some(file) } = self.0 {
            file.persist(&path)?;
            // Some directories take files but cannot be read or synced, and the file is in place.
            let _ = File::open(path.with_file_name("")).and_then(|directory| directory.sync_all());
        }
        Ok(())
    }
}

fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let (directory, existing) = (path.parent().unwrap_or(path), fs::metadata(path).ok());
    // The umask narrows a new file's. A replacement is private until it has the old file's.
    let mode = if existing.is_some() { 0o600 } else { 0o666 };
    let mut builder = tempfile::Builder::new();
    builder.prefix(".switchsum-").permissions(Permissions::from_mode(mode));
    let file = builder.tempfile_in(directory).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => {
            io::Error::other(format!("there is no directory {}; create it", directory.display()))
        }
        // The error's own text would name the temporary file, which the user never heard of.
        kind => io::Error::other(format!("{kind} in {}", directory.display())),
    })?;
    if let Some(existing) = existing {
        // Only root can give a file away, and only a member of a group can choose that group.
        let _ = fchown(&file, None, Some(existing.gid()));
        let _ = fchown(&file, Some(existing.uid()), None);
        file.as_file().set_permissions(existing.permissions())?;
    }
    Ok(file)
}
