//! `libswitchsum_mpi.so`. Preloaded into an MPI program, it defines the collectives that a switch can
//! speed up, and reaches the real MPI by its profiling interface. `docs/mpi.md` is the manual.

mod abi;
mod collectives;
mod communicator;
mod exports;
mod joining;
mod memory;
mod report;
mod settings;
mod sums;
