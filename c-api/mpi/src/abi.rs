//! The MPI that the process has loaded, found at run time.
//!
//! Open MPI's handles are the addresses of its own variables, and MPICH's are `int`s. On x86-64 and
//! AArch64 an argument of either kind fills one register or stack slot, so one signature serves both.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use switchsum::{DataType, Op};

use crate::report::say;

/// A communicator, datatype or operation.
pub type Handle = usize;
pub type Code = c_int;

pub const SUCCESS: Code = 0;
pub const ERR_COUNT: Code = 2;

/// A predefined handle: its variable in Open MPI, after `ompi_mpi_`, and its value in MPICH.
type Constant = (&'static str, u32);

pub const COMM_WORLD: Constant = ("comm_world", 0x4400_0000);
pub const INT: Constant = ("int", 0x4c00_0405);
pub const BYTE: Constant = ("byte", 0x4c00_010d);
pub const MIN: Constant = ("op_min", 0x5800_0002);
const NULLS: [Constant; 2] = [("comm_null", 0x0400_0000), ("datatype_null", 0x0c00_0000)];
const OPS: [(Constant, Op); 3] =
    [(("op_max", 0x5800_0001), Op::Max), (MIN, Op::Min), (("op_sum", 0x5800_0003), Op::Sum)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Complex,
    Opaque,
}

/// The datatypes whose elements lie side by side. MPI is asked for their sizes.
const DATATYPES: [(Constant, Kind); 30] = [
    (("float", 0x4c00_040a), Kind::Float),
    (("double", 0x4c00_080b), Kind::Float),
    (("real", 0x4c00_041c), Kind::Float),
    (("dblprec", 0x4c00_081f), Kind::Float),
    (INT, Kind::Signed),
    (("signed_char", 0x4c00_0118), Kind::Signed),
    (("short", 0x4c00_0203), Kind::Signed),
    (("long", 0x4c00_0807), Kind::Signed),
    (("long_long_int", 0x4c00_0809), Kind::Signed),
    (("int8_t", 0x4c00_0137), Kind::Signed),
    (("int16_t", 0x4c00_0238), Kind::Signed),
    (("int32_t", 0x4c00_0439), Kind::Signed),
    (("int64_t", 0x4c00_083a), Kind::Signed),
    (("integer", 0x4c00_041b), Kind::Signed),
    (("unsigned", 0x4c00_0406), Kind::Unsigned),
    (("unsigned_char", 0x4c00_0102), Kind::Unsigned),
    (("unsigned_short", 0x4c00_0204), Kind::Unsigned),
    (("unsigned_long", 0x4c00_0808), Kind::Unsigned),
    (("unsigned_long_long", 0x4c00_0819), Kind::Unsigned),
    (("uint8_t", 0x4c00_013b), Kind::Unsigned),
    (("uint16_t", 0x4c00_023c), Kind::Unsigned),
    (("uint32_t", 0x4c00_043d), Kind::Unsigned),
    (("uint64_t", 0x4c00_083e), Kind::Unsigned),
    (("c_float_complex", 0x4c00_0840), Kind::Complex),
    (("c_double_complex", 0x4c00_1041), Kind::Complex),
    (("cplex", 0x4c00_081e), Kind::Complex),
    (("dblcplex", 0x4c00_1022), Kind::Complex),
    (BYTE, Kind::Opaque),
    (("char", 0x4c00_0101), Kind::Opaque),
    (("packed", 0x4c00_010f), Kind::Opaque),
];

/// Where MPI is if the program has loaded it privately, as Python does.
const LIBRARIES: [&CStr; 3] = [c"libmpi.so.40", c"libmpich.so.12", c"libmpi.so.12"];

/// The address of one of MPI's symbols, or null.
pub fn symbol(name: &str) -> *mut c_void {
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: the names are C strings, and with `RTLD_NOLOAD` no library's code runs.
    unsafe {
        let loaded = LIBRARIES
            .iter()
            .map(|it| libc::dlopen(it.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
        // The global scope is first, as a program has its own copies of the variables that it names.
        let scopes = [libc::RTLD_DEFAULT].into_iter().chain(loaded.filter(|it| !it.is_null()));
        scopes.map(|it| libc::dlsym(it, name.as_ptr())).find(|it| !it.is_null()).unwrap_or_default()
    }
}

/// Calls `PMPI_name`, with arguments whose types must be those of MPI's prototype.
macro_rules! pmpi {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $crate::abi::Code;
        static FUNCTION: std::sync::OnceLock<Function> = std::sync::OnceLock::new();
        let function = FUNCTION.get_or_init(|| {
            let name = concat!("PMPI_", stringify!($name));
            let address = $crate::abi::symbol(name);
            std::mem::transmute::<*mut std::ffi::c_void, Option<Function>>(address)
                .unwrap_or_else(|| $crate::abi::missing(name))
        });
        function($($argument),*)
    }};
}
pub(crate) use pmpi;

pub fn missing(name: &str) -> ! {
    say(&format!(
        "error: switchsum finds no {name} in this program; run it without libswitchsum_mpi.so\n"
    ));
    std::process::exit(1)
}

pub struct Mpi {
    is_open_mpi: bool,
    nulls: [Handle; 2],
    ops: [(Handle, Op); 3],
    /// Each with its size.
    datatypes: Vec<(Handle, Kind, usize)>,
}

impl Mpi {
    /// `None` before `MPI_Init`, and for an MPI whose handles we do not know.
    pub fn get() -> Option<&'static Self> {
        static MPI: OnceLock<Option<Mpi>> = OnceLock::new();
        let mut is_initialized = c_int::from(MPI.get().is_some());
        if is_initialized == 0 {
            // SAFETY: it may be called at any time, and writes one `int`.
            unsafe { pmpi!(Initialized(&mut is_initialized => *mut c_int)) };
        }
        (is_initialized != 0).then(|| MPI.get_or_init(Self::identify).as_ref())?
    }

    fn identify() -> Option<Self> {
        let (mut text, mut length) = ([0u8; 8192], 0);
        // SAFETY: `MPI_MAX_LIBRARY_VERSION_STRING` is at most that in both.
        unsafe {
            pmpi!(Get_library_version(text.as_mut_ptr() => *mut u8, &mut length => *mut c_int))
        };
        let is_open_mpi = !symbol("ompi_mpi_comm_world").is_null();
        if !is_open_mpi && !text.starts_with(b"MPICH") {
            say("warning: switchsum knows only Open MPI and MPICH, and takes nothing over\n");
            return None;
        }
        let mut mpi =
            Self { is_open_mpi, nulls: [0; 2], ops: [(0, Op::Sum); 3], datatypes: vec![] };
        mpi.nulls = NULLS.map(|it| mpi.constant(it));
        mpi.ops = OPS.map(|(it, op)| (mpi.constant(it), op));
        let known = DATATYPES.iter().map(|&(it, kind)| (mpi.constant(it), kind));
        mpi.datatypes = known.filter_map(|(it, kind)| Some((it, kind, mpi.size(it)?))).collect();
        Some(mpi)
    }

    pub fn constant(&self, (name, value): Constant) -> Handle {
        match self.is_open_mpi {
            true => symbol(&format!("ompi_mpi_{name}")).expose_provenance(),
            false => value as Handle,
        }
    }

    /// An argument without the junk that may lie above an `int`. `None` for a null handle.
    pub fn handle(&self, argument: Handle) -> Option<Handle> {
        let handle = if self.is_open_mpi { argument } else { argument as u32 as Handle };
        (handle != 0 && !self.nulls.contains(&handle)).then_some(handle)
    }

    pub fn is_in_place(&self, buffer: *const c_void) -> bool {
        buffer.addr() == if self.is_open_mpi { 1 } else { usize::MAX }
    }

    /// Bytes of data in an element.
    pub fn size(&self, datatype: Handle) -> Option<usize> {
        let (datatype, mut size) = (self.handle(datatype)?, 0);
        // SAFETY: it writes one `MPI_Count`.
        let code = unsafe { pmpi!(Type_size_x(datatype => Handle, &mut size => *mut i64)) };
        size.try_into().ok().filter(|_| code == SUCCESS)
    }

    fn known(&self, datatype: Handle) -> Option<(Kind, usize)> {
        let datatype = self.handle(datatype)?;
        self.datatypes.iter().find(|it| it.0 == datatype).map(|it| (it.1, it.2))
    }

    pub fn is_dense(&self, datatype: Handle) -> bool {
        self.known(datatype).is_some()
    }

    /// Our operation and type for a reduction, and the size of its elements, if we can do it.
    pub fn reduction(&self, datatype: Handle, op: Handle) -> Option<(Op, DataType, usize)> {
        let (op, (kind, size)) = (self.handle(op)?, self.known(datatype)?);
        let op = self.ops.iter().find(|it| it.0 == op)?.1;
        // An unsigned sum wraps to the bits of a signed one.
        let is_as_signed = kind == Kind::Signed || (kind == Kind::Unsigned && op == Op::Sum);
        let data_type = match (kind, size, op) {
            (Kind::Float, 4, _) | (Kind::Complex, 8, Op::Sum) => DataType::F32,
            (Kind::Float, 8, _) | (Kind::Complex, 16, Op::Sum) => DataType::F64,
            (Kind::Unsigned, 1, _) => DataType::U8,
            (_, 1, _) if is_as_signed => DataType::I8,
            (_, 2, _) if is_as_signed => DataType::I16,
            (_, 4, _) if is_as_signed => DataType::I32,
            (_, 8, _) if is_as_signed => DataType::I64,
            _ => return None,
        };
        Some((op, data_type, size))
    }

    /// Prints `message`, and gives `comm`'s error handler a code that carries it. By default that ends
    /// the program.
    pub fn fail(&self, comm: Handle, message: &str) -> Code {
        say(&format!("error: switchsum: {message}\n"));
        // `MPI_MAX_ERROR_STRING` is 256 in Open MPI.
        let text = CString::new(&message[..message.floor_char_boundary(255)]).unwrap_or_default();
        let (mut class, mut code) = (0, ERR_COUNT);
        // SAFETY: the arguments are as MPI's prototypes have them.
        unsafe {
            // MPICH gives the wrong text for a new code in one of the standard's classes.
            pmpi!(Add_error_class(&mut class => *mut c_int));
            pmpi!(Add_error_code(class => c_int, &mut code => *mut c_int));
            pmpi!(Add_error_string(code => c_int, text.as_ptr() => *const c_char));
            pmpi!(Comm_call_errhandler(comm => Handle, code => c_int));
        }
        code
    }
}
