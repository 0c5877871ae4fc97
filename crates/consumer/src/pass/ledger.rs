//! Which of a partition's messages are finished. They finish in any order, and no I/O happens here.

use std::collections::BTreeSet;

pub(super) struct Ledger {
    next: i64,
    unfinished: BTreeSet<i64>,
}

impl Ledger {
    pub fn starting_at(next: i64) -> Self {
        Self { next, unfinished: BTreeSet::new() }
    }

    /// Where reading goes on.
    pub fn next(&self) -> i64 {
        self.next
    }

    /// The offset to commit: every message before it is finished.
    pub fn done(&self) -> i64 {
        self.unfinished.first().copied().unwrap_or(self.next)
    }

    /// Notes that there is nothing to do before `offset`, beyond what has been begun.
    pub fn skip_to(&mut self, offset: i64) {
        self.next = self.next.max(offset);
    }

    pub fn begin(&mut self, offset: i64) {
        self.unfinished.insert(offset);
        self.skip_to(offset + 1);
    }

    pub fn finish(&mut self, offset: i64) {
        self.unfinished.remove(&offset);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        /// Offsets have gaps, as compaction and transactions leave them.
        #[test]
        fn commits_all_that_is_finished_and_nothing_else(steps in prop::collection::vec((0..3u8, 0..3i64, any::<Index>()), 0..200)) {
            let (mut ledger, mut working, mut end, mut committed) = (Ledger::starting_at(7), Vec::new(), 7, 7);
            for (action, gap, which) in steps {
                match action {
                    0 => {
                        ledger.begin(end + gap);
                        working.push(end + gap);
                        end += gap + 1;
                    }
                    1 if !working.is_empty() => ledger.finish(working.swap_remove(which.index(working.len()))),
                    _ => {
                        end += gap;
                        ledger.skip_to(end);
                    }
                }
                prop_assert_eq!(ledger.done(), working.iter().copied().min().unwrap_or(end));
                prop_assert!(ledger.done() >= committed);
                committed = ledger.done();
            }
        }
    }
}
