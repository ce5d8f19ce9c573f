//! Finds the column of a feature's key in a few instructions, in whatever order features come.

/// A key's length and both of its ends, which are all of a key of up to 16 bytes.
#[derive(Clone, Copy, PartialEq)]
struct Ends {
    length: usize,
    head: u64,
    tail: u64,
}

impl Ends {
    #[inline(always)]
    fn of(key: &[u8]) -> Self {
        let (head, tail) = if let Some((head, tail)) = key.first_chunk().zip(key.last_chunk()) {
            (u64::from_le_bytes(*head), u64::from_le_bytes(*tail))
        } else if let Some((head, tail)) = key.first_chunk().zip(key.last_chunk()) {
            (u32::from_le_bytes(*head).into(), u32::from_le_bytes(*tail).into())
        } else {
            (key.iter().fold(0, |word, byte| word << 8 | u64::from(*byte)), 0)
        };
        Self { length: key.len(), head, tail }
    }

    #[inline(always)]
    fn hash(self, key: &[u8]) -> usize {
        let mix = |hash: u64, word: u64| {
            let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
            product as u64 ^ (product >> 64) as u64
        };
        let mut hash = mix(self.length as u64, self.head);
        if self.length > 16 {
            let words = key[8..].as_chunks().0.iter();
            hash = words.fold(hash, |hash, word| mix(hash, u64::from_le_bytes(*word)));
        }
        mix(hash, self.tail) as usize
    }
}

/// An open-addressed table of the keys that were asked for. Records only look keys up, so they
/// cannot crowd it.
pub struct Keys {
    /// An index into `keys` plus one, or 0; mostly 0, so that most misses take one probe.
    slots: Vec<u32>,
    keys: Vec<(Ends, Box<[u8]>)>,
}

impl Keys {
    /// Of two equal keys, the first is found.
    pub fn new<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Self {
        let keys: Vec<(Ends, Box<[u8]>)> = keys.map(|key| (Ends::of(key), key.into())).collect();
        let mut slots = vec![0; (8 * keys.len()).next_power_of_two().max(256)];
        let mask = slots.len() - 1;
        for (index, (ends, key)) in keys.iter().enumerate() {
            let mut slot = ends.hash(key) & mask;
            while slots[slot] != 0 {
                slot = (slot + 1) & mask;
            }
            slots[slot] = index as u32 + 1;
        }
        Self { slots, keys }
    }

    #[inline(always)]
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        let ends = Ends::of(key);
        let mut slot = ends.hash(key);
        loop {
            let index = self.slots[slot & (self.slots.len() - 1)].checked_sub(1)? as usize;
            let (known_ends, known) = &self.keys[index];
            if *known_ends == ends && (ends.length <= 16 || **known == *key) {
                return Some(index);
            }
            slot = slot.wrapping_add(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_any_one_byte_are_told_apart() {
        let with = |length: usize, at: usize, byte: u8| {
            (0..length).map(|index| if index == at { byte } else { 0 }).collect::<Vec<u8>>()
        };
        let places = || (0..40).flat_map(|length| (0..=length).map(move |at| (length, at)));
        let known: Vec<_> = places().map(|(length, at)| with(length, at, b'a')).collect();
        let keys = Keys::new(known.iter().map(|key| &key[..]));
        for (index, (length, at)) in places().enumerate() {
            assert_eq!(keys.find(&known[index]), Some(index));
            assert_eq!(keys.find(&with(length, at, b'b')), (at == length).then_some(index));
        }
    }
}
