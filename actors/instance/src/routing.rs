//! Dealing a batch out over the channels of one edge.

use garua_expr::Failures;
use garua_record::{Batch, Column, Value};
use garua_stage::{Edge, KEY_GROUPS, Keys, Route, Stage};

use crate::channel::Outlet;

/// What is remembered from one batch of an edge to the next.
#[derive(Default)]
pub(crate) struct Dealt {
    /// Where a shuffle goes on.
    pub(crate) turn: usize,
    /// The records of each key group, once any were dealt by key.
    pub(crate) by_key_group: Vec<u64>,
}

/// For a shuffle whose receivers are not all as near: the positions of the nearest that have room.
pub(crate) fn nearest(edge: &Edge, outlets: &[Outlet]) -> Option<Vec<usize>> {
    if !matches!(edge.route, Route::Shuffle) || outlets.iter().all(|outlet| outlet.distance == 0) {
        return None;
    }
    let open = || outlets.iter().enumerate().filter(|(_, outlet)| !outlet.is_crowded());
    let least = open().map(|(_, outlet)| outlet.distance).min()?;
    Some(open().filter(|(_, outlet)| outlet.distance == least).map(|(at, _)| at).collect())
}

/// Gives each of the edge's `receivers` its share of `batch`, in the schema of their stage `to`, by its position
/// among them. The rows in the result went nowhere.
pub(crate) fn deal(
    edge: &Edge,
    to: &Stage,
    batch: &Batch,
    receivers: usize,
    dealt: &mut Dealt,
    mut give: impl FnMut(usize, Batch),
) -> Failures {
    let rows = batch.len();
    let mut failures = Failures::default();
    let batch = match &edge.conform {
        None => batch.clone(),
        Some(sources) => {
            let columns = sources.iter().zip(to.input.fields()).map(|(source, field)| match source {
                Some(expression) => expression.evaluate(&batch.columns, rows, &mut failures),
                None => Column::nulls(field.kind, rows),
            });
            batch.with_columns(columns.collect())
        }
    };
    let shares = match &edge.route {
        Route::Keys(expressions) => {
            let columns: Vec<Column> =
                expressions.iter().map(|key| key.evaluate(&batch.columns, rows, &mut failures)).collect();
            if receivers == 1 {
                vec![(0..rows as u32).collect()]
            } else {
                dealt.by_key_group.resize(KEY_GROUPS, 0);
                let keys = Keys::new(&columns, rows);
                let groups = keys.groups().inspect(|group| dealt.by_key_group[*group] += 1);
                group_rows(rows, receivers, groups.map(|group| to.owners.of(group)))
            }
        }
        Route::Direct(expression) => {
            let targets = expression.evaluate(&batch.columns, rows, &mut failures);
            let receiver_of = |row| match targets.value(row) {
                Value::Int(target) if (0..receivers as i64).contains(&target) => target as usize,
                other => {
                    let shown =
                        if let Value::Int(target) = other { target.to_string() } else { "null".to_owned() };
                    failures.add(
                        row,
                        format!(
                            "the direct grouping gave {shown}, not an instance from 0 to {}",
                            receivers - 1
                        ),
                    );
                    0
                }
            };
            group_rows(rows, receivers, (0..rows).map(receiver_of))
        }
        route => {
            let whole = if failures.is_empty() { batch } else { batch.take(failures.survivors(rows)) };
            match route {
                Route::All => (0..receivers).for_each(|receiver| give(receiver, whole.clone())),
                Route::Shuffle => shuffle(&whole, receivers, &mut dealt.turn, give),
                _ => give(0, whole),
            }
            return failures;
        }
    };
    for (receiver, mut share) in shares.into_iter().enumerate() {
        if !failures.is_empty() {
            share.retain(|row| !failures.contains(*row as usize));
        }
        match share.len() {
            0 => {}
            count if count == rows => give(receiver, batch.clone()),
            _ => give(receiver, batch.take(share)),
        }
    }
    failures
}

fn group_rows(rows: usize, receivers: usize, of_each_row: impl Iterator<Item = usize>) -> Vec<Vec<u32>> {
    let mut shares: Vec<Vec<u32>> =
        (0..receivers).map(|_| Vec::with_capacity(rows / receivers * 9 / 8)).collect();
    of_each_row.zip(0..).for_each(|(receiver, row)| shares[receiver].push(row));
    shares
}

/// Even shares as slices, which copy nothing. The odd records go round, so small batches spread evenly too.
fn shuffle(batch: &Batch, receivers: usize, turn: &mut usize, mut give: impl FnMut(usize, Batch)) {
    let (each, odd) = (batch.len() / receivers, batch.len() % receivers);
    let mut offset = 0;
    for nth in 0..receivers.min(batch.len()) {
        let length = each + usize::from(nth < odd);
        give((*turn + nth) % receivers, batch.slice(offset, length));
        offset += length;
    }
    *turn = (*turn + odd) % receivers;
}
