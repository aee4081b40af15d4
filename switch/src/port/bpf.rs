//! Just enough eBPF for one straight-line program. Numbers and layouts are those of `linux/bpf.h`.
//!
//! A loader such as aya would need the program as an object file, and so a second compiler.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

const MAP_CREATE: i32 = 0;
const PROG_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;
const MAP_TYPE_ARRAY: u32 = 2;
const F_MMAPABLE: u32 = 1 << 10;
const PROG_TYPE_SCHED_CLS: u32 = 3;
const TCX_EGRESS: u32 = 47;
const PSEUDO_MAP_VALUE: u8 = 2;

/// Runs a command that makes a file.
///
/// # Safety
/// `attributes` must be the start of the command's `bpf_attr`, with valid pointers.
unsafe fn create<T>(command: i32, attributes: &T) -> io::Result<OwnedFd> {
    let (attributes, size) = (std::ptr::from_ref(attributes), size_of::<T>());
    // SAFETY: the kernel reads `size` bytes and what they point to, for which the caller vouches.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the file is new, so nothing else owns it.
        file => Ok(unsafe { OwnedFd::from_raw_fd(file as i32) }),
    }
}

/// Memory that both this process and a program can reach: an array map with one value.
pub struct SharedWords {
    map: OwnedFd,
    words: *const [AtomicU32],
}

// SAFETY: it owns the mapping, and hands out only atomics.
unsafe impl Send for SharedWords {}

impl SharedWords {
    pub fn new(count: usize) -> io::Result<Self> {
        let (key_bytes, bytes, entries) = (4, 4 * count, 1);
        let attributes = [MAP_TYPE_ARRAY, key_bytes, bytes as u32, entries, F_MMAPABLE];
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the attributes hold no pointer, and the kernel picks a free place for the mapping.
        unsafe {
            let map = create(MAP_CREATE, &attributes)?;
            let start = mmap(std::ptr::null_mut(), bytes, access, MapFlags::SHARED, &map, 0)?;
            Ok(Self { map, words: std::ptr::slice_from_raw_parts(start.cast(), count) })
        }
    }
}

impl Deref for SharedWords {
    type Target = [AtomicU32];

    fn deref(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is aligned, starts zeroed, and lasts as long as `self`.
        unsafe { &*self.words }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.words.cast_mut().cast(), 4 * self.words.len()) };
    }
}

/// A helper takes `R1` to `R5`, returns `R0`, and keeps the others.
#[derive(Clone, Copy)]
pub enum Register {
    R0,
    R1,
    R2,
    R3,
    R4,
    R5,
    R6,
    R7,
    R8,
}

#[derive(Clone, Copy)]
pub enum Helper {
    SkbStoreBytes = 9,
    CloneRedirect = 13,
    GetSocketCookie = 46,
}

#[repr(C)]
struct Instruction {
    opcode: u8,
    registers: u8,
    offset: i16,
    value: i32,
}

#[derive(Default)]
pub struct Program(Vec<Instruction>);

impl Program {
    fn push(&mut self, opcode: u8, to: u8, from: u8, offset: i16, value: i32) -> &mut Self {
        let registers =
            if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        self.0.push(Instruction { opcode, registers, offset, value });
        self
    }

    pub fn set(&mut self, to: Register, value: i32) -> &mut Self {
        self.push(0xb7, to as u8, 0, 0, value)
    }

    pub fn set_wide(&mut self, to: Register, value: u64) -> &mut Self {
        self.push(0x18, to as u8, 0, 0, value as i32).push(0, 0, 0, 0, (value >> 32) as i32)
    }

    pub fn point_to(&mut self, to: Register, words: &SharedWords) -> &mut Self {
        self.push(0x18, to as u8, PSEUDO_MAP_VALUE, 0, words.map.as_raw_fd()).push(0, 0, 0, 0, 0)
    }

    pub fn copy(&mut self, to: Register, from: Register) -> &mut Self {
        self.push(0xbf, to as u8, from as u8, 0, 0)
    }

    pub fn add(&mut self, to: Register, value: i32) -> &mut Self {
        self.push(0x07, to as u8, 0, 0, value)
    }

    /// Reads the 32 bits that lie `offset` bytes past `pointer`.
    pub fn load(&mut self, to: Register, pointer: Register, offset: i16) -> &mut Self {
        self.push(0x61, to as u8, pointer as u8, offset, 0)
    }

    pub fn store(&mut self, pointer: Register, offset: i16, from: Register) -> &mut Self {
        self.push(0x63, pointer as u8, from as u8, offset, 0)
    }

    pub fn skip_if_same(&mut self, a: Register, b: Register, instructions: i16) -> &mut Self {
        self.push(0x1d, a as u8, b as u8, instructions, 0)
    }

    pub fn skip_unless_zero(&mut self, register: Register, instructions: i16) -> &mut Self {
        self.push(0x55, register as u8, 0, instructions, 0)
    }

    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.push(0x85, 0, 0, 0, helper as i32)
    }

    pub fn exit(&mut self) -> &mut Self {
        self.push(0x95, 0, 0, 0, 0)
    }

    /// Runs the program on all that leaves `interface`, until the returned file is closed.
    pub fn attach_to_egress(&self, interface: u32) -> io::Result<OwnedFd> {
        #[repr(C)]
        struct Load {
            kind: u32,
            count: u32,
            instructions: u64,
            licence: u64,
        }
        let load = Load {
            kind: PROG_TYPE_SCHED_CLS,
            count: self.0.len() as u32,
            instructions: self.0.as_ptr().expose_provenance() as u64,
            licence: c"Apache-2.0".as_ptr().expose_provenance() as u64,
        };
        // SAFETY: the first points to `count` instructions and to a C string, the second to nothing.
        unsafe {
            let program = create(PROG_LOAD, &load)?;
            create(LINK_CREATE, &[program.as_raw_fd() as u32, interface, TCX_EGRESS])
        }
    }
}
