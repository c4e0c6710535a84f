//! When the coordinator takes a change a step further.
//!
//! 1. It names the next edition. Instances prepare, new ones open, and key groups are mirrored to their heirs.
//! 2. Once every region has committed that, the edition is *due*, and can no longer be withdrawn.
//! 3. Once every region has committed its turn, it is the current one.
//! 4. Once every region has committed that too, the next change may begin.
//!
//! Each step raises the serial of the editions, and must be saved before any node hears of it.

use crate::{Copying, Lead};

#[derive(Debug, PartialEq, Eq)]
pub enum ChangeStep {
    Wait,
    Withdraw(String),
    MakeDue,
    MakeCurrent,
}

/// `leads` has what the leader of each region with stages has said last.
pub fn next_change_step(serial: u32, is_due: bool, is_forced: bool, leads: &[Option<&Lead>]) -> ChangeStep {
    let informed = || leads.iter().flatten().filter(|lead| lead.uptake.serial == serial);
    if is_due {
        let has_turned = informed().filter(|lead| lead.uptake.has_turned).count() == leads.len();
        return if has_turned { ChangeStep::MakeCurrent } else { ChangeStep::Wait };
    }
    let copying = informed().map(|lead| lead.copying).fold(Copying::default(), Copying::and);
    let objection = informed().find_map(|lead| lead.uptake.objection.clone());
    match objection.or_else(|| copying.objection().filter(|_| !is_forced)) {
        Some(cause) => ChangeStep::Withdraw(cause),
        None if has_settled(serial, leads) && !copying.is_pending => ChangeStep::MakeDue,
        None => ChangeStep::Wait,
    }
}

pub fn has_settled(serial: u32, leads: &[Option<&Lead>]) -> bool {
    leads.iter().all(|lead| lead.is_some_and(|lead| lead.uptake.serial == serial && lead.uptake.is_saved))
}
