//! The simulator's sweep, goodput in virtual time, the model check and the fuzz targets.

mod deadlines;
mod fuzz;
mod goodput;
mod model;
mod seeds;
mod servers;
mod trials;
