//! The Deployment controller: how many pods each revision should have.

use std::rc::Rc;

use super::program::Revision;
use super::scenario::RolloutStrategy;

#[derive(Clone)]
pub struct Deployment {
    pub replicas: u32,
    pub paused: bool,
    pub strategy: RolloutStrategy,
    /// The last one has the present template.
    pub replica_sets: Vec<ReplicaSet>,
    /// `replicas` at the last sync.
    synced_replicas: u32,
}

#[derive(Clone)]
pub struct ReplicaSet {
    pub revision: Rc<Revision>,
    pub replicas: u32,
}

impl Deployment {
    pub fn new(revision: Rc<Revision>, replicas: u32) -> Self {
        Self {
            replicas,
            paused: false,
            strategy: RolloutStrategy::default(),
            replica_sets: vec![ReplicaSet { revision, replicas }],
            synced_replicas: replicas,
        }
    }

    pub fn revision(&self) -> &Rc<Revision> {
        &self.replica_sets[self.replica_sets.len() - 1].revision
    }

    /// A rollback takes up the revision's old ReplicaSet again.
    pub fn deploy(&mut self, revision: Rc<Revision>, strategy: RolloutStrategy) {
        let sets = &mut self.replica_sets;
        let known = sets.iter().position(|set| set.revision.number == revision.number);
        let replicas = known.map_or(0, |position| sets.remove(position).replicas);
        sets.push(ReplicaSet { revision, replicas });
        (self.strategy, self.paused) = (strategy, false);
    }

    /// `available` counts the available pods of the present template.
    pub fn sync(&mut self, available: u32) {
        let present = self.revision().number;
        self.replica_sets.retain(|set| set.replicas > 0 || set.revision.number == present);
        let is_rescaled =
            std::mem::replace(&mut self.synced_replicas, self.replicas) != self.replicas;
        if is_rescaled || self.paused || self.replica_sets.len() == 1 {
            self.scale_in_proportion();
        }
        if !self.paused && self.replica_sets.len() > 1 {
            // Removing old pods makes room for new ones at once.
            self.roll(available);
            self.roll(available);
        }
    }

    fn total(&self) -> u32 {
        self.replica_sets.iter().map(|set| set.replicas).sum()
    }

    fn surge_and_unavailable(&self) -> (u32, u32) {
        if self.strategy.one_at_a_time {
            (1, 0)
        } else {
            (self.replicas.div_ceil(4), self.replicas / 4)
        }
    }

    fn scale_in_proportion(&mut self) {
        let is_mixed = self.replica_sets.iter().filter(|set| set.replicas > 0).count() > 1;
        let allowed = self.replicas + if is_mixed { self.surge_and_unavailable().0 } else { 0 };
        let total = self.total();
        for set in &mut self.replica_sets {
            set.replicas = (set.replicas * allowed + total / 2) / total;
        }
        let rounded = self.total();
        if let Some(largest) = self.replica_sets.iter_mut().max_by_key(|set| set.replicas) {
            largest.replicas = (largest.replicas + allowed).saturating_sub(rounded);
        }
    }

    fn roll(&mut self, available: u32) {
        let (surge, unavailable) = self.surge_and_unavailable();
        let room = (self.replicas + surge).saturating_sub(self.total());
        let Some((new, old)) = self.replica_sets.split_last_mut() else { return };
        new.replicas = (new.replicas + room).min(self.replicas);
        let serving = old.iter().map(|set| set.replicas).sum::<u32>() + available.min(new.replicas);
        let mut spare = serving.saturating_sub(self.replicas - unavailable);
        for set in old {
            let removed = spare.min(set.replicas);
            set.replicas -= removed;
            spare -= removed;
        }
    }
}
