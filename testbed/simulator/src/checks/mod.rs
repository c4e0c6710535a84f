//! What must hold of a run.

pub(crate) mod cut_off;
pub(crate) mod disks;
pub(crate) mod losses;
pub(crate) mod output;
