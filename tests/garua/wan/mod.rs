//! Plans whose sites are joined by bad links.

mod links;
mod splitting;
mod spooling;
