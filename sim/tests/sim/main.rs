//! The simulator's sweep, goodput in virtual time, the model check and the fuzz targets.

mod fuzz;
mod goodput;
mod model;
mod seeds;
mod trials;
