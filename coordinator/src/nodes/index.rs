//! The nodes that have ever reported, by name and by site.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use garua_plan::Place;
use garua_transport::PeerName;

use super::Node;

/// All lists are in the order of the names. A node changes its site only by being inserted anew.
#[derive(Clone, Default)]
pub(crate) struct Nodes {
    by_name: BTreeMap<PeerName, Node>,
    by_site: BTreeMap<String, BTreeSet<PeerName>>,
}

impl Nodes {
    pub(crate) fn insert(&mut self, name: PeerName, node: Node) {
        if self.get(&name).is_none_or(|before| before.info.site != node.info.site) {
            self.remove(&name);
            self.by_site.entry(node.info.site.clone()).or_default().insert(name.clone());
        }
        self.by_name.insert(name, node);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        if let Some(node) = self.by_name.remove(name)
            && let Some(names) = self.by_site.get_mut(&node.info.site)
        {
            names.remove(name);
            if names.is_empty() {
                self.by_site.remove(&node.info.site);
            }
        }
    }

    pub(crate) fn get_mut(&mut self, name: &str) -> Option<&mut Node> {
        self.by_name.get_mut(name)
    }

    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = (&PeerName, &mut Node)> {
        self.by_name.iter_mut()
    }

    pub(crate) fn at<'a>(
        &'a self,
        site: &str,
    ) -> impl Iterator<Item = (&'a PeerName, &'a Node)> + Clone + use<'a> {
        self.by_site.get(site).into_iter().flatten().filter_map(|name| self.by_name.get_key_value(name))
    }

    /// Those at the site, or without one all.
    pub(crate) fn within<'a>(
        &'a self,
        site: Option<&str>,
    ) -> impl Iterator<Item = (&'a PeerName, &'a Node)> + use<'a> {
        let (there, all) = (site.map(|site| self.at(site)), site.is_none().then(|| self.iter()));
        there.into_iter().flatten().chain(all.into_iter().flatten())
    }

    pub(crate) fn satisfying<'a>(
        &'a self,
        place: Option<&'a Place>,
    ) -> impl Iterator<Item = (&'a PeerName, &'a Node)> {
        let site = if let Some(Place::Site(site)) = place { Some(site.as_str()) } else { None };
        self.within(site).filter(move |(name, node)| node.satisfies(name, place))
    }
}

impl Deref for Nodes {
    type Target = BTreeMap<PeerName, Node>;

    fn deref(&self) -> &Self::Target {
        &self.by_name
    }
}

impl FromIterator<(PeerName, Node)> for Nodes {
    fn from_iter<T: IntoIterator<Item = (PeerName, Node)>>(all: T) -> Self {
        let mut nodes = Self::default();
        all.into_iter().for_each(|(name, node)| nodes.insert(name, node));
        nodes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::samples::{nodes, set_site};

    #[test]
    fn a_node_is_found_at_its_latest_site_only_and_an_empty_site_is_forgotten() {
        let mut nodes = nodes();
        [("y", "milan"), ("b", "turin"), ("b", "milan"), ("c", "rome")]
            .into_iter()
            .for_each(|(name, site)| set_site(&mut nodes, name, site));
        nodes.remove("c");
        let names =
            |place: Option<Place>| String::from_iter(nodes.satisfying(place.as_ref()).map(|it| &**it.0));
        assert_eq!(names(Some(Place::Site("milan".into()))), "by");
        assert_eq!([names(Some(Place::Node("x".into()))), names(None)], ["x", "abxy"]);
        assert_eq!(Vec::from_iter(nodes.by_site.keys()), ["", "milan"]);
    }
}
