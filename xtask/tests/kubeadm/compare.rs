//! Finds where two sets of facts differ, and holds the differences to the deliberate ones.

use std::collections::{BTreeMap, BTreeSet};

use crate::deliberate::DELIBERATE;
use crate::meaning::Facts;

/// One fact on which the tools disagree. A side that lacks the fact has empty text.
pub struct Difference<'a> {
    pub case: &'a str,
    pub path: &'a str,
    pub kubeadm: &'a str,
    pub kadm: &'a str,
}

#[derive(Default)]
pub struct Comparison {
    topics: BTreeSet<&'static str>,
    /// Each difference that no row explains, with the cases that show it.
    unexplained: BTreeMap<String, Vec<String>>,
}

impl Comparison {
    pub fn add(&mut self, case: &str, kubeadm: &Facts, kadm: &Facts) {
        assert!(kubeadm.0.len() > 100, "{case}: kubeadm's output gave only {} facts", kubeadm.0.len());
        for path in kubeadm.0.keys().chain(kadm.0.keys()).collect::<BTreeSet<_>>() {
            let [kubeadm, kadm] = [kubeadm, kadm].map(|facts| facts.0.get(path).map_or("", String::as_str));
            if kubeadm == kadm {
                continue;
            }
            let difference = Difference { case, path, kubeadm, kadm };
            match DELIBERATE.iter().find(|row| row.explains.is_some_and(|explains| explains(&difference))) {
                Some(row) => drop(self.topics.insert(row.topic)),
                None => {
                    let line = format!("{path}: kubeadm {kubeadm:?}, kadm {kadm:?}");
                    self.unexplained.entry(line).or_default().push(case.into());
                }
            }
        }
    }

    /// Fails on a difference that is not deliberate, and on a deliberate one that has come or gone.
    pub fn expect(self, topics: &[&str]) {
        let lines = self
            .unexplained
            .iter()
            .map(|(line, cases)| format!("{line} ({} of them, first {})", cases.len(), cases[0]));
        assert!(self.unexplained.is_empty(), "these are not deliberate:\n{}", lines.collect::<Vec<_>>().join("\n"));
        assert_eq!(self.topics, topics.iter().copied().collect());
    }
}
