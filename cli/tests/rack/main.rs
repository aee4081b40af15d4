//! Racks, through the commands that users type.

mod cleanup;
mod demo;
mod exec;
mod keep_going;
mod links;
mod privileges;
mod restart;
mod run;
mod servers;
mod support;
mod switch;
mod terminal;
