//! Finding the cheapest joint choice.
//!
//! A small problem is tried in full. Otherwise dynamic programming gives the best choice for delays alone, exactly if
//! the plan is a tree. From there, and from the present placement, groups of instances are moved while that helps.

use std::collections::{BTreeMap, BTreeSet};

use super::problem::{Cost, Member, Problem};
use crate::advert::{NodeId, Resources};
use crate::graph::InstanceId;

/// For one problem, in the steps of [`Problem::effort`]; and how much of it trying every choice may take.
const MAX_EFFORT: usize = 40_000_000;
const MAX_EXHAUSTIVE_EFFORT: usize = 400_000;
/// For each instance that is put where there is no room. It is above any other cost, and still shows the way out.
const NO_ROOM_S: f64 = 1e6;

/// Each member's node, and the order in which those that move can do so.
pub(super) fn solve(problem: &Problem) -> (Vec<usize>, Vec<usize>) {
    let choices =
        problem.members.iter().fold(1, |count: usize, member| count.saturating_mul(member.choices.len()));
    let mut starts = vec![problem.present.clone(), along_tree(problem)];
    if choices.saturating_mul(problem.effort()) <= MAX_EXHAUSTIVE_EFFORT {
        starts.push(exhaust(problem, choices));
    }
    let mut best = (problem.present.clone(), Vec::new());
    for start in starts {
        let reached = reach(problem, &improve(problem, start));
        if score(problem, &reached.0) < score(problem, &best.0) {
            best = reached;
        }
    }
    best
}

pub(super) fn alternatives(problem: &Problem) -> BTreeMap<InstanceId, Vec<(NodeId, Cost)>> {
    let mut hosts = problem.present.clone();
    let mut all = BTreeMap::new();
    for (at, member) in problem.members.iter().enumerate().filter(|(_, member)| member.choices.len() > 1) {
        let mut costs = Vec::new();
        for &node in &member.choices {
            hosts[at] = node;
            costs.extend(
                (crowded(problem, &hosts) == 0).then(|| (problem.name(at, node).1, problem.cost(&hosts))),
            );
        }
        hosts[at] = problem.present[at];
        // The sort is stable, so a tie leaves the present node first.
        costs.sort_by(|a, b| a.1.total_s().total_cmp(&b.1.total_s()));
        all.insert(problem.name(at, 0).0, costs);
    }
    all
}

fn score(problem: &Problem, hosts: &[usize]) -> f64 {
    problem.cost(hosts).total_s() + NO_ROOM_S * crowded(problem, hosts) as f64
}

/// How many instances would arrive at a node that has no room for them.
fn crowded(problem: &Problem, hosts: &[usize]) -> usize {
    let has_needs =
        |at: &usize| hosts[*at] != problem.present[*at] && problem.members[*at].needs != Resources::default();
    let movers = Vec::from_iter((0..hosts.len()).filter(has_needs));
    let mut free =
        BTreeMap::from_iter(movers.iter().map(|at| (hosts[*at], problem.nodes[hosts[*at]].offer.free)));
    for &at in &movers {
        free.entry(problem.present[at]).and_modify(|free| *free = free.plus(problem.members[at].needs));
    }
    let lacks_room = |at: &&usize| {
        let (free, needs) = (free.entry(hosts[**at]).or_default(), problem.members[**at].needs);
        let has_room = free.covers(needs);
        *free = free.minus(needs);
        !has_room
    };
    movers.iter().filter(lacks_room).count()
}

/// As much of `aim` as one move after another can reach, with their order. Two full nodes cannot swap.
fn reach(problem: &Problem, aim: &[usize]) -> (Vec<usize>, Vec<usize>) {
    let (mut hosts, mut order) = (problem.present.clone(), Vec::new());
    let mut free = Vec::from_iter(problem.nodes.iter().map(|advert| advert.offer.free));
    let needs = |at: usize| problem.members[at].needs;
    while let Some(at) = (0..aim.len()).find(|at| hosts[*at] != aim[*at] && free[aim[*at]].covers(needs(*at)))
    {
        (free[hosts[at]], free[aim[at]]) = (free[hosts[at]].plus(needs(at)), free[aim[at]].minus(needs(at)));
        hosts[at] = aim[at];
        order.push(at);
    }
    (hosts, order)
}

fn exhaust(problem: &Problem, choices: usize) -> Vec<usize> {
    let hosts_of = |mut number: usize| {
        let digit = |member: &Member| {
            let count = member.choices.len();
            let digit = number % count;
            number /= count;
            member.choices[digit]
        };
        Vec::from_iter(problem.members.iter().map(digit))
    };
    let scored = (0..choices).map(|number| (score(problem, &hosts_of(number)), number));
    hosts_of(scored.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |(_, number)| number))
}

/// The best choice for the edges to members that stay, and for a spanning forest of the others, heaviest first.
fn along_tree(problem: &Problem) -> Vec<usize> {
    let Problem { members, edges, .. } = problem;
    let mut costs: Vec<Vec<f64>> =
        members.iter().map(|it| it.own_costs.iter().map(Cost::total_s).collect()).collect();
    let (mut trees, mut branches) = (Vec::from_iter(0..members.len()), vec![Vec::new(); members.len()]);
    let mut edges = Vec::from_iter(edges);
    edges.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    for edge in edges {
        let ends = [(edge.from, edge.to), (edge.to, edge.from)];
        if let Some(&(free, fixed)) = ends.iter().find(|(_, other)| members[*other].choices.len() == 1) {
            let delays =
                members[free].choices.iter().map(|node| problem.link_cost(*node, problem.present[fixed]));
            costs[free].iter_mut().zip(delays).for_each(|(cost, delay)| *cost += edge.weight * delay);
        } else if let (kept, joined) = (trees[edge.from], trees[edge.to])
            && kept != joined
        {
            trees.iter_mut().filter(|tree| **tree == joined).for_each(|tree| *tree = kept);
            ends.into_iter().for_each(|(one, other)| branches[one].push((other, edge.weight)));
        }
    }

    // Each member with its parent and the weight of the edge to that, parents first.
    let roots = (0..members.len()).filter(|member| trees[*member] == *member);
    let mut order = Vec::from_iter(roots.map(|root| (root, root, 0.0)));
    for next in 0..members.len() {
        let (member, parent, _) = order[next];
        order.extend(
            branches[member]
                .iter()
                .filter(|it| it.0 != parent)
                .map(|(child, weight)| (*child, member, *weight)),
        );
    }
    let best_beside = |member: usize, costs: &[f64], weight: f64, node: usize| {
        let priced = members[member]
            .choices
            .iter()
            .zip(costs)
            .map(|(it, cost)| (*it, cost + weight * problem.link_cost(*it, node)));
        priced.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((node, 0.0))
    };
    for &(member, parent, weight) in order.iter().rev().filter(|(member, parent, _)| member != parent) {
        for (at, node) in members[parent].choices.iter().enumerate() {
            costs[parent][at] += best_beside(member, &costs[member], weight, *node).1;
        }
    }
    let mut hosts = problem.present.clone();
    for (member, parent, weight) in order {
        hosts[member] = best_beside(member, &costs[member], weight, hosts[parent]).0;
    }
    hosts
}

/// Takes the best step of any group, for as long as there is one and effort is left.
fn improve(problem: &Problem, mut hosts: Vec<usize>) -> Vec<usize> {
    let (mut least, mut trials_left) = (score(problem, &hosts), MAX_EFFORT / 2 / problem.effort());
    loop {
        let before = least;
        for group in groups(problem, &hosts) {
            for trial in steps(problem, &group, hosts.clone()) {
                let Some(left) = trials_left.checked_sub(1) else { return hosts };
                let cost = score(problem, &trial);
                if cost < least - 1e-9 && (least >= NO_ROOM_S || reach(problem, &trial).0 == trial) {
                    (least, hosts) = (cost, trial);
                }
                trials_left = left;
            }
        }
        if least == before {
            return hosts;
        }
    }
}

/// The group on each of its nodes; and where a lone member finds no room, with each other there put elsewhere.
fn steps(problem: &Problem, group: &[usize], hosts: Vec<usize>) -> impl Iterator<Item = Vec<usize>> {
    let choices = |member: usize| &problem.members[member].choices;
    let with = move |hosts: &[usize], group: &[usize], node: usize| {
        let mut hosts = hosts.to_vec();
        group
            .iter()
            .filter(|member| choices(**member).contains(&node))
            .for_each(|member| hosts[*member] = node);
        hosts
    };
    BTreeSet::from_iter(group.iter().flat_map(|member| choices(*member))).into_iter().flat_map(move |&node| {
        let mut trials = vec![with(&hosts, group, node)];
        if group.len() == 1 && crowded(problem, &trials[0]) > 0 {
            for resident in (0..hosts.len()).filter(|member| hosts[*member] == node) {
                let evicted = Vec::from_iter(
                    choices(resident).iter().map(|other| with(&trials[0], &[resident], *other)),
                );
                trials.extend(evicted);
            }
        }
        trials
    })
}

/// Members can hold each other back, so they also move together: all, those of one node, and linked pairs.
fn groups(problem: &Problem, hosts: &[usize]) -> Vec<Vec<usize>> {
    let is_free = |member: &usize| problem.members[*member].choices.len() > 1;
    let free = Vec::from_iter((0..hosts.len()).filter(is_free));
    let mut by_node = BTreeMap::<usize, Vec<usize>>::new();
    free.iter().for_each(|member| by_node.entry(hosts[*member]).or_default().push(*member));
    let pairs =
        problem.edges.iter().map(|edge| vec![edge.from, edge.to]).filter(|ends| ends.iter().all(is_free));
    let singles = free.iter().map(|member| vec![*member]);
    [free.clone()].into_iter().chain(by_node.into_values()).chain(singles).chain(pairs).collect()
}
