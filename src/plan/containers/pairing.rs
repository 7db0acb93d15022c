//! Which container of one pod spec is which container of another.

use crate::model::Container;

/// What a container can be recognised by.
#[derive(Clone, Copy)]
pub(super) struct Marks<'a> {
    pub name: &'a str,
    pub former_names: &'a [String],
    pub repository: &'a str,
    pub former_repository: Option<&'a str>,
    pub ports: &'a [u16],
    pub has_app_image: bool,
}

impl<'a> From<&'a Container> for Marks<'a> {
    fn from(container: &'a Container) -> Self {
        let Container { name, repository, ports, .. } = container;
        Self {
            name,
            former_names: &[],
            repository,
            former_repository: None,
            ports,
            has_app_image: false,
        }
    }
}

/// Whether a known container is a seen one, given all that are known.
type Likeness = fn(&Marks, &Marks, &[Marks]) -> bool;

/// Strongest first. Ports tell containers of one image apart. Otherwise an app that keeps its name
/// is itself, unless it has the image of another: when two containers swap names, following the name
/// would scale on the sidecar.
const EVIDENCE: [Likeness; 11] = [
    |a, b, _| a.name == b.name && same_ports(a, b),
    |a, b, _| same_image(a, b) && same_ports(a, b),
    |a, b, _| a.name == b.name && same_image(a, b),
    |a, b, _| a.name == b.name && a.former_repository == Some(b.repository),
    |a, b, _| was_called(a, b) && (same_image(a, b) || a.former_repository == Some(b.repository)),
    |a, b, all| {
        a.name == b.name && a.has_app_image && !all.iter().any(|other| same_image(other, b))
    },
    |a, b, _| same_ports(a, b),
    |a, b, _| a.has_app_image && share_a_port(a.ports, b.ports),
    |a, b, _| same_image(a, b),
    |a, b, _| a.name == b.name,
    |a, b, _| was_called(a, b),
];

fn was_called(known: &Marks, seen: &Marks) -> bool {
    known.former_names.iter().any(|name| name == seen.name)
}

fn same_image(a: &Marks, b: &Marks) -> bool {
    !a.repository.is_empty() && a.repository == b.repository
}

fn same_ports(a: &Marks, b: &Marks) -> bool {
    !a.ports.is_empty() && a.ports == b.ports
}

/// A container that another is merged into takes over its ports.
pub(super) fn share_a_port(a: &[u16], b: &[u16]) -> bool {
    a.iter().any(|port| b.contains(port))
}

/// For each of `seen`, its position in `known`. Evidence that fits two containers fits neither.
pub(super) fn pair(known: &[Marks], seen: &[Marks]) -> Vec<Option<usize>> {
    let mut partners = vec![None; seen.len()];
    let mut taken = vec![false; known.len()];
    for fits in EVIDENCE {
        for s in 0..seen.len() {
            if partners[s].is_some() {
                continue;
            }
            let mut fitting =
                (0..known.len()).filter(|&k| !taken[k] && fits(&known[k], &seen[s], known));
            let (Some(k), None) = (fitting.next(), fitting.next()) else { continue };
            let is_rival =
                |r: usize| r != s && partners[r].is_none() && fits(&known[k], &seen[r], known);
            if !(0..seen.len()).any(is_rival) {
                partners[s] = Some(k);
                taken[k] = true;
            }
        }
    }
    partners
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks<'a>(containers: &[(&'a str, &'a str, &'a [u16])]) -> Vec<Marks<'a>> {
        let marks = |&(name, repository, ports)| Marks {
            name,
            repository,
            ports,
            former_names: &[],
            former_repository: None,
            has_app_image: false,
        };
        containers.iter().map(marks).collect()
    }

    #[test]
    fn the_image_outranks_the_name() {
        let before = marks(&[("a", "shop", &[]), ("b", "envoy", &[])]);
        let swapped = marks(&[("a", "envoy", &[]), ("b", "shop", &[])]);
        assert_eq!(pair(&before, &swapped), [Some(1), Some(0)]);
    }

    #[test]
    fn a_new_image_under_the_same_name_or_ports_is_the_same_container() {
        let before = marks(&[("app", "shop", &[]), ("proxy", "envoy", &[443])]);
        let after =
            marks(&[("app", "mirror/shop", &[]), ("edge", "nginx", &[443]), ("logs", "x", &[])]);
        assert_eq!(pair(&before, &after), [Some(0), Some(1), None]);
    }

    #[test]
    fn a_shared_image_decides_nothing_until_the_others_are_paired() {
        let before = marks(&[("web", "shop", &[]), ("worker", "shop", &[])]);
        let one_renamed = marks(&[("api", "shop", &[]), ("worker", "shop", &[])]);
        let both_renamed = marks(&[("api", "shop", &[]), ("jobs", "shop", &[])]);
        assert_eq!(pair(&before, &one_renamed), [Some(0), Some(1)]);
        assert_eq!(pair(&before, &both_renamed), [None, None]);
    }
}
