//! The formats, through their public interface.

mod agreement;
mod csv;
mod cutting;
mod encoding;
mod inference;
mod json;
mod public_data;
mod reading;
