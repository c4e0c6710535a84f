//! Reads descriptions and matrices from their files.

mod csv;
mod item;
mod network_file;
mod source;

pub(crate) use csv::parse_matrix;
pub use item::Item;
pub(crate) use network_file::parse_network;
pub use network_file::{apply_written, read_node, read_settings};
pub(crate) use source::{Source, read_text};
