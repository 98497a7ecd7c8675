//! A set of offsets that finds a free one in a few steps, however full it is.

const WORD: usize = u64::BITS as usize;

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Bitmap {
    /// A bit for each free offset.
    free: Vec<u64>,
    /// Each level has a bit for each non-zero word of the one below, so a search skips 64 times as far with each
    /// level that it climbs. A /12 has three.
    summaries: Vec<Vec<u64>>,
    size: usize,
    used: usize,
}

impl Bitmap {
    pub(super) fn new(size: usize) -> Self {
        Self::from_taken(size, std::iter::empty())
    }

    /// Reads one big-endian integer. Fails if it has a bit at `size` or beyond.
    pub(super) fn from_bytes(size: usize, bytes: &[u8]) -> Option<Self> {
        let bytes = without_leading_zeros(bytes);
        let width = bytes.first().map_or(0, |first| 8 * bytes.len() - first.leading_zeros() as usize);
        let word = |chunk: &[u8]| chunk.iter().fold(0, |word, byte| word << 8 | u64::from(*byte));
        (width <= size).then(|| Self::from_taken(size, bytes.rchunks(8).map(word)))
    }

    fn from_taken(size: usize, mut taken: impl Iterator<Item = u64>) -> Self {
        let words = 0..size.div_ceil(WORD);
        let free: Vec<u64> = words.map(|index| mask(size, index) & !taken.next().unwrap_or(0)).collect();
        let used = size - free.iter().map(|word| word.count_ones() as usize).sum::<usize>();
        let summary = |words: &[u64]| words.iter().rfold(0, |bits, word| bits << 1 | u64::from(*word != 0));
        let above = |level: &Vec<u64>| (level.len() > 1).then(|| level.chunks(WORD).map(summary).collect());
        Self { summaries: std::iter::successors(above(&free), above).collect(), free, size, used }
    }

    /// One big-endian integer without leading zero bytes.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let words: Vec<_> = self.taken_words().rev().map(u64::to_be_bytes).collect();
        without_leading_zeros(words.as_flattened()).to_vec()
    }

    fn taken_words(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.free.iter().enumerate().map(|(index, free)| !free & mask(self.size, index))
    }

    /// The taken offsets, rising.
    pub(super) fn taken(&self) -> impl Iterator<Item = usize> {
        self.taken_words().enumerate().flat_map(|(index, mut word)| {
            std::iter::from_fn(move || {
                let lowest = (word != 0).then(|| index * WORD + word.trailing_zeros() as usize)?;
                word &= word - 1;
                Some(lowest)
            })
        })
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    #[inline]
    pub(super) fn is_taken(&self, offset: usize) -> bool {
        self.free[offset / WORD] & 1 << (offset % WORD) == 0
    }

    /// Returns whether the offset was free.
    #[inline]
    pub(super) fn take(&mut self, offset: usize) -> bool {
        let was_free = !self.is_taken(offset);
        if was_free {
            self.used += 1;
            self.flip(offset);
        }
        was_free
    }

    /// Returns whether the offset was taken.
    #[inline]
    pub(super) fn release(&mut self, offset: usize) -> bool {
        let was_taken = self.is_taken(offset);
        if was_taken {
            self.used -= 1;
            self.flip(offset);
        }
        was_taken
    }

    #[inline]
    fn flip(&mut self, offset: usize) {
        if !flip_in(&mut self.free, offset) {
            self.flip_summaries(offset / WORD);
        }
    }

    fn flip_summaries(&mut self, mut position: usize) {
        for level in &mut self.summaries {
            if flip_in(level, position) {
                break;
            }
            position /= WORD;
        }
    }

    /// The lowest free offset that is `start` or more.
    #[inline]
    pub(super) fn next_free(&self, start: usize) -> Option<usize> {
        next_in_word(&self.free, start).or_else(|| self.first_free_from_word(start / WORD + 1))
    }

    fn first_free_from_word(&self, mut position: usize) -> Option<usize> {
        for (height, level) in self.summaries.iter().enumerate() {
            if let Some(found) = next_in_word(level, position) {
                let descend =
                    |index: usize, below: &Vec<u64>| index * WORD + below[index].trailing_zeros() as usize;
                return Some(descend(self.summaries[..height].iter().rfold(found, descend), &self.free));
            }
            position = position / WORD + 1;
        }
        None
    }
}

/// Flips a bit, and returns whether its word has another, so that the level above stays as it is.
#[inline]
fn flip_in(level: &mut [u64], position: usize) -> bool {
    let (word, bit) = (&mut level[position / WORD], 1 << (position % WORD));
    *word ^= bit;
    *word & !bit != 0
}

/// The first set bit from `position` to the end of its word.
#[inline]
fn next_in_word(level: &[u64], position: usize) -> Option<usize> {
    let ahead = level.get(position / WORD)? >> (position % WORD);
    (ahead != 0).then(|| position + ahead.trailing_zeros() as usize)
}

/// The bits of word `index` that are below `size`.
fn mask(size: usize, index: usize) -> u64 {
    u64::MAX >> ((index + 1) * WORD).saturating_sub(size)
}

fn without_leading_zeros(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::Bitmap;

    proptest! {
        #[test]
        fn a_search_through_any_number_of_levels_finds_what_a_scan_would(
            size in prop_oneof![1..200_usize, 4090..4100_usize, 262_140..262_150_usize],
            steps in prop::collection::vec((any::<usize>(), any::<usize>(), any::<bool>()), 1..40),
        ) {
            let mut bitmap = Bitmap::from_taken(size, std::iter::repeat(u64::MAX));
            let mut free = BTreeSet::new();
            for (offset, start, take_found) in steps {
                let (offset, start) = (offset % size, start % size);
                prop_assert_eq!(bitmap.release(offset), free.insert(offset));
                let found = bitmap.next_free(start);
                prop_assert_eq!(found, free.range(start..).next().copied());
                if take_found && let Some(found) = found {
                    prop_assert!(bitmap.take(found) && free.remove(&found));
                }
            }
            prop_assert_eq!(bitmap.used(), size - free.len());
            prop_assert!(Bitmap::from_bytes(size, &bitmap.to_bytes()) == Some(bitmap));
        }
    }
}
