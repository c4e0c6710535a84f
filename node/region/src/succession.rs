//! When the coordinator names a new leader or holder.
//!
//! Every committed checkpoint is on all of a term's holders, so any one of them can lead the next term. It first
//! records that term on its disk, after which the old leader can commit nothing.

use crate::{Condition, NodeName, Standing, Term};

/// What the coordinator knows of one region's nodes.
pub struct Circumstances<'a> {
    /// From the node's latest report.
    pub standing: &'a dyn Fn(&NodeName) -> Option<&'a Standing>,
    /// It has not reported for [`crate::Tempo::confirming_silence`].
    pub is_silent: &'a dyn Fn(&NodeName) -> bool,
    /// One of the region's instances can run only there. The region has to wait for it anyway, and so may as
    /// well keep both copies.
    pub is_irreplaceable: &'a dyn Fn(&NodeName) -> bool,
    /// It is being drained, and has none of the region's instances any more. Its role is to pass to another.
    pub is_leaving: &'a dyn Fn(&NodeName) -> bool,
    /// It is about to exit, whatever it still has.
    pub is_stopping: &'a dyn Fn(&NodeName) -> bool,
    /// The nodes that could be holders beside the leader, best first. One that is being drained is among them only
    /// if the leader would otherwise be alone.
    pub eligible: &'a [NodeName],
}

impl Term {
    /// The term that should follow this one now, if any. It must be saved before any node hears of it.
    pub fn successor(&self, of: &Circumstances<'_>) -> Option<Self> {
        let witness = |node| (of.standing)(node).filter(|it| it.term == *self && !(of.is_silent)(node));
        let number = self.number.checked_add(1)?;
        let Some(standing) = witness(&self.leader) else {
            let deputy = self.deputy.as_ref()?;
            let is_gone = (of.is_silent)(&self.leader) && witness(deputy)?.silent.contains(&self.leader);
            return (is_gone && !(of.is_irreplaceable)(&self.leader))
                .then(|| Self::alone(number, deputy.clone()));
        };
        // If only the link between them is broken, the leader has the last word.
        let is_gone = |node| {
            standing.long_silent.contains(node) || standing.silent.contains(node) && (of.is_silent)(node)
        };
        let lead = standing.lead.as_ref().filter(|lead| !lead.is_taking_over)?;
        let alone = Self::alone(number, self.leader.clone());
        let is_new = |node: &&NodeName| self.holders().all(|holder| holder != *node) && !(of.is_silent)(node);
        let others = || of.eligible.iter().filter(is_new).filter(|node| !(of.is_stopping)(node));
        let with =
            |candidate: Option<&NodeName>| Self { number, candidate: candidate.cloned(), ..self.clone() };
        match (&self.deputy, &self.candidate) {
            (Some(deputy), _) if is_gone(deputy) => (!(of.is_irreplaceable)(deputy)).then_some(alone),
            (Some(deputy), Some(_)) if !(of.is_leaving)(deputy) => Some(with(None)),
            (Some(deputy), None) if !(of.is_leaving)(deputy) => {
                let is_ready = witness(deputy).is_some() && lead.condition == Condition::Running;
                ((of.is_leaving)(&self.leader) && is_ready && !(of.is_stopping)(deputy))
                    .then(|| Self::alone(number, deputy.clone()))
            }
            (_, Some(candidate)) if is_gone(candidate) => {
                let next = others().skip_while(|node| *node != candidate).nth(1).or(others().next());
                (next != Some(candidate) || lead.needs_candidate).then(|| with(next))
            }
            (_, Some(candidate)) if (of.is_leaving)(candidate) && !of.eligible.contains(candidate) => {
                Some(with(others().next()))
            }
            (_, Some(candidate)) => {
                lead.has_candidate_joined.then(|| Self { deputy: Some(candidate.clone()), ..alone })
            }
            // Commits would pause when it stops. If the leader stops too, they may as well keep both copies.
            (Some(deputy), None) if others().next().is_none() => {
                ((of.is_stopping)(deputy) && !(of.is_stopping)(&self.leader)).then_some(alone)
            }
            (_, None) => others().next().map(|node| with(Some(node))),
        }
    }

    /// The term that must be saved before `node`, which has lost its files of the run, is given the run again.
    pub fn after_loss_at(&self, node: &NodeName) -> Option<Self> {
        let leader = self.holders().find(|holder| *holder != node).unwrap_or(node);
        self.keepers()
            .any(|keeper| keeper == node)
            .then(|| Self::alone(self.number.saturating_add(1), leader.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Lead;

    /// Nodes are letters. `a` leads.
    #[derive(Clone, Copy, Default)]
    struct Case {
        /// Whom the coordinator does not hear; whom the keepers do not, and have not for long.
        silent: &'static str,
        missed: &'static str,
        long_missed: &'static str,
        irreplaceable: &'static str,
        leaving: &'static str,
        stopping: &'static str,
        needs_candidate: bool,
        has_candidate_joined: bool,
        is_outdated: bool,
    }

    fn nodes<T: FromIterator<NodeName>>(letters: &str) -> T {
        letters.chars().map(|letter| letter.to_string().into()).collect()
    }

    /// From its leader, deputy and candidate, with `-` for none.
    fn term(number: u32, letters: &str) -> Term {
        let all: Vec<NodeName> = nodes(letters);
        let [deputy, candidate] = [1, 2].map(|at| Some(all[at].clone()).filter(|node| &**node != "-"));
        Term { number, leader: all[0].clone(), deputy, candidate }
    }

    fn next(letters: &str, case: Case) -> Option<Term> {
        let lead = Lead {
            needs_candidate: case.needs_candidate,
            has_candidate_joined: case.has_candidate_joined,
            condition: Condition::Running,
            ..Lead::default()
        };
        let (silent, long_silent) = (nodes(case.missed), nodes(case.long_missed));
        let standing = Standing {
            term: term(5 - u32::from(case.is_outdated), letters),
            silent,
            long_silent,
            lead: Some(lead),
        };
        term(5, letters).successor(&Circumstances {
            standing: &|_| Some(&standing),
            is_silent: &|node| case.silent.contains(&**node),
            is_irreplaceable: &|node| case.irreplaceable.contains(&**node),
            is_leaving: &|node| case.leaving.contains(&**node),
            is_stopping: &|node| case.stopping.contains(&**node),
            eligible: &nodes::<Vec<_>>(&"abcd".replace(|letter| case.leaving.contains(letter), "")),
        })
    }

    #[test]
    fn a_leader_is_replaced_only_by_a_deputy_that_misses_it_too() {
        let gone = Case { silent: "a", missed: "a", ..Case::default() };
        assert_eq!(next("ab-", gone), Some(term(6, "b--")));
        assert_eq!(next("a-b", gone), None);
        for case in [
            Case { missed: "", ..gone },
            Case { silent: "", long_missed: "a", ..gone },
            Case { silent: "ab", ..gone },
            Case { irreplaceable: "a", ..gone },
            Case { is_outdated: true, ..gone },
        ] {
            assert_eq!(next("ab-", case), None);
        }
    }

    #[test]
    fn a_deputy_is_dropped_when_both_miss_it_or_the_leader_has_for_long() {
        let missed = Case { missed: "b", ..Case::default() };
        assert_eq!(next("ab-", missed), None);
        assert_eq!(next("ab-", Case { silent: "b", ..Case::default() }), None);
        assert_eq!(next("ab-", Case { silent: "b", ..missed }), Some(term(6, "a--")));
        assert_eq!(next("ab-", Case { long_missed: "b", ..missed }), Some(term(6, "a--")));
        assert_eq!(next("ab-", Case { silent: "b", irreplaceable: "b", ..missed }), None);
    }

    #[test]
    fn candidates_take_turns_until_one_has_caught_up() {
        assert_eq!(next("a--", Case { silent: "b", ..Case::default() }), Some(term(6, "a-c")));
        assert_eq!(next("a--", Case { silent: "bcd", ..Case::default() }), None);
        assert_eq!(next("a-c", Case::default()), None);
        assert_eq!(next("a-c", Case { has_candidate_joined: true, ..Case::default() }), Some(term(6, "ac-")));

        let unreached = Case { long_missed: "cd", ..Case::default() };
        assert_eq!(next("a-c", unreached), Some(term(6, "a-d")));
        assert_eq!(next("a-d", unreached), Some(term(6, "a-b")));
        // The only one gets a new term just if commits wait for it.
        let only = Case { silent: "bd", ..unreached };
        assert_eq!(next("a-c", only), None);
        assert_eq!(next("a-c", Case { needs_candidate: true, ..only }), Some(term(6, "a-c")));
    }

    #[test]
    fn a_leaving_leader_hands_over_to_a_deputy_that_stays() {
        let leaving = Case { leaving: "a", ..Case::default() };
        assert_eq!(next("ab-", leaving), Some(term(6, "b--")));
        assert_eq!(next("ab-", Case { silent: "b", ..leaving }), None);
        assert_eq!(next("ab-", Case { stopping: "b", ..leaving }), None);
        assert_eq!(next("a--", leaving), Some(term(6, "a-b")));
        assert_eq!(next("ab-", Case { leaving: "ab", ..leaving }), Some(term(6, "abc")));
    }

    #[test]
    fn a_leaving_deputy_stays_until_another_has_caught_up() {
        let leaving = Case { leaving: "b", ..Case::default() };
        assert_eq!(next("ab-", leaving), Some(term(6, "abc")));
        assert_eq!(next("abc", leaving), None);
        assert_eq!(next("abc", Case { has_candidate_joined: true, ..leaving }), Some(term(6, "ac-")));
        assert_eq!(next("abc", Case { long_missed: "c", ..leaving }), Some(term(6, "abd")));
        assert_eq!(next("abc", Case { leaving: "bc", ..leaving }), Some(term(6, "abd")));
        assert_eq!(next("abc", Case::default()), Some(term(6, "ab-")));

        let last = Case { silent: "cd", ..leaving };
        assert_eq!(next("ab-", last), None);
        assert_eq!(next("ab-", Case { stopping: "b", ..last }), Some(term(6, "a--")));
        assert_eq!(next("ab-", Case { stopping: "ab", ..last }), None);
        assert_eq!(next("a--", Case { stopping: "b", leaving: "", ..last }), None);
    }

    #[test]
    fn a_node_that_has_lost_its_files_leads_only_if_no_other_can() {
        let after = |letters, node: &str| term(5, letters).after_loss_at(&node.into());
        assert_eq!(after("ab-", "a"), Some(term(6, "b--")));
        assert_eq!(after("ab-", "b"), Some(term(6, "a--")));
        assert_eq!(after("a-b", "b"), Some(term(6, "a--")));
        assert_eq!(after("a-b", "a"), Some(term(6, "a--")));
        assert_eq!(after("ab-", "c"), None);
    }
}
