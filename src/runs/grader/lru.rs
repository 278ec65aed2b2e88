//! A small cache that drops what was used least recently.

use std::collections::VecDeque;

/// Values with their sizes, the most recently used last. It is searched from end to end.
pub(super) struct Lru<K, V> {
    entries: VecDeque<(K, V, u64)>,
    max_entries: usize,
    max_bytes: u64,
}

impl<K: PartialEq, V: Clone> Lru<K, V> {
    pub fn new(max_entries: usize, max_bytes: u64) -> Self {
        Self { entries: VecDeque::new(), max_entries, max_bytes }
    }

    pub fn get(&mut self, key: &K) -> Option<V> {
        let index = self.entries.iter().position(|(own, ..)| own == key)?;
        let entry = self.entries.remove(index)?;
        let value = entry.1.clone();
        self.entries.push_back(entry);
        Some(value)
    }

    pub fn remove(&mut self, key: &K) {
        self.entries.retain(|(own, ..)| own != key);
    }

    pub fn insert(&mut self, key: K, value: V, bytes: u64) {
        self.remove(&key);
        self.entries.push_back((key, value, bytes));
        while self.entries.len() > self.max_entries
            || self.entries.iter().map(|(.., bytes)| bytes).sum::<u64>() > self.max_bytes
        {
            self.entries.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_used_least_recently_makes_room() {
        let mut cache = Lru::new(3, 10);
        for key in 1..=3 {
            cache.insert(key, key, 3);
        }
        cache.get(&1);
        cache.insert(4, 4, 0);
        assert_eq!(cache.get(&2), None);
        cache.insert(5, 5, 7);
        assert_eq!([1, 3, 4, 5].map(|key| cache.get(&key)), [Some(1), None, Some(4), Some(5)]);
    }
}
