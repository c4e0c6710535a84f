//! The names of a run's files.
//!
//! | name | is |
//! | --- | --- |
//! | `REGION.ledger` | the region's term, and the steps that this node has used |
//! | `REGION-SERIAL.manifest` | a checkpoint |
//! | `STAGE-INSTANCE-EDITION-TERM-STEP-INDEX.flow` | an instance's positions and records in flight, if they are many |
//! | `STAGE-INSTANCE-EDITION-TERM-STEP-INDEX.state` | some of its keyed state |
//! | `STAGE-INSTANCE-EDITION-TERM-STEP-INDEX-CHANNEL.journal` | some of its records for another region |

use garua_instance::{Epoch, InstanceId, LogKind, SegmentId, Series};
use garua_region::FileName;

pub(super) fn format(name: FileName) -> String {
    match name {
        FileName::Ledger { region } => format!("{region}.ledger"),
        FileName::Manifest { region, serial } => format!("{region}-{serial}.manifest"),
        FileName::Segment(SegmentId { series: Series { instance, kind, edition, epoch }, index }) => {
            let stem = format!(
                "{}-{}-{edition}-{}-{}-{index}",
                instance.stage, instance.index, epoch.term, epoch.step
            );
            match kind {
                LogKind::Flow => format!("{stem}.flow"),
                LogKind::State => format!("{stem}.state"),
                LogKind::Journal(channel) => format!("{stem}-{channel}.journal"),
            }
        }
    }
}

pub(super) fn parse(text: &str) -> Option<FileName> {
    let (stem, extension) = text.split_once('.')?;
    let numbers: Vec<u64> = stem.split('-').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let small = |at: usize| u32::try_from(*numbers.get(at)?).ok();
    let segment = |kind| {
        let (instance, epoch) =
            (InstanceId { stage: small(0)?, index: small(1)? }, Epoch { term: small(3)?, step: small(4)? });
        Some(FileName::Segment(SegmentId {
            series: Series { instance, kind, edition: small(2)?, epoch },
            index: *numbers.get(5)?,
        }))
    };
    let name = match extension {
        "ledger" => FileName::Ledger { region: small(0)? },
        "manifest" => FileName::Manifest { region: small(0)?, serial: *numbers.get(1)? },
        "flow" => segment(LogKind::Flow)?,
        "state" => segment(LogKind::State)?,
        "journal" => segment(LogKind::Journal(small(6)?))?,
        _ => return None,
    };
    (format(name) == text).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_names_are_read() {
        for name in
            ["3.ledger", "3-17.manifest", "1-2-3-4-5-6.flow", "1-2-3-4-5-6.state", "1-2-3-4-5-6-7.journal"]
        {
            assert_eq!(parse(name).map(format).as_deref(), Some(name));
        }
        for name in [
            "plan",
            "3.ledger.new",
            "03.ledger",
            "3-1.ledger",
            "1-2-3-4-5.state",
            "1-2-3-4-5-6.journal",
            ".flow",
        ] {
            assert_eq!(parse(name), None, "{name}");
        }
    }
}
