//! A nameless file, mapped by both ends of a connection.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ptr::NonNull;

use rustix::mm::{MapFlags, ProtFlags};

pub struct Mapping {
    pub base: NonNull<u8>,
    pub bytes: usize,
}

// SAFETY: the mapping belongs to no thread. Its users order their accesses by atomics in it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

#[cfg(target_os = "linux")]
pub fn anonymous_file(bytes: usize) -> io::Result<File> {
    let file = rustix::fs::memfd_create("switchsum", rustix::fs::MemfdFlags::CLOEXEC)?;
    // Not just a length: a page that could not be had later would kill the process.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes as u64)?;
    Ok(file.into())
}

#[cfg(not(target_os = "linux"))]
pub fn anonymous_file(_: usize) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Mapping {
    pub fn of(file: &File) -> io::Result<Self> {
        let (bytes, access) = (file.metadata()?.len() as usize, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel picks the address, so nothing is replaced.
        let base = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, file, 0)
        }?;
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, bytes })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing that borrows from it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.base.as_ptr().cast(), self.bytes) };
    }
}
