//! The small containers that keep the inventory compact and its look-ups from scanning.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// Values filed under keys, several to a key and in order. Most keys have one or a few, and a
/// sorted list holds those in a fraction of the memory that a set takes.
#[derive(Debug)]
pub(super) struct Index<K, V>(HashMap<K, Vec<V>>);

impl<K, V> Default for Index<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Eq, V: Ord> Index<K, V> {
    pub fn insert(&mut self, key: K, value: V) {
        let values = self.0.entry(key).or_insert_with(|| Vec::with_capacity(1));
        if let Err(position) = values.binary_search(&value) {
            values.insert(position, value);
        }
    }

    pub fn remove(&mut self, key: &K, value: &V) {
        let Some(values) = self.0.get_mut(key) else { return };
        if let Ok(position) = values.binary_search(value) {
            values.remove(position);
        }
        if values.is_empty() {
            self.0.remove(key);
        }
    }

    pub fn get(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, Vec::len)
    }
}

/// Stands for a label in an index. A collision only adds a candidate, which is then matched.
pub(super) fn label_key(label: (&String, &String)) -> u64 {
    let mut hasher = DefaultHasher::new();
    label.hash(&mut hasher);
    hasher.finish()
}

/// Lets the replicas of a workload share one copy of what they have in common.
#[derive(Debug, Default)]
pub(super) struct Interner<T> {
    values: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T: Hash + Eq> Interner<T> {
    pub fn intern(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(shared) = self.values.get(&value) {
            return shared.clone();
        }
        if self.values.len() >= self.sweep_at {
            self.values.retain(|shared| Arc::strong_count(shared) > 1);
            self.sweep_at = self.values.len() * 3 / 2 + 4;
        }
        self.values.insert(value.clone());
        value
    }
}
