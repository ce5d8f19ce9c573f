//! Divides files among tasks.

use std::collections::BinaryHeap;

use super::compression::Codec;
use super::spec::Format;
use super::window::read_head;
use super::{SourceSpec, Split};
use crate::base::storage::{Entry, Storage};
use crate::{Result, usage};

/// What opening a file costs, in bytes read.
const OPEN_COST: u64 = 16 << 10;
/// What a file that is one row weighs beside its bytes: the model takes as long over each.
const ROW_COST: u64 = 512 << 10;
/// Small, since a heavy model can spend minutes on a megabyte of rows.
const LEAST_TASK_BYTES: u64 = 64 << 10;
const MOST_TASKS: usize = 1 << 20;
/// After so many files in a row that are alike, the rest are taken to be like them.
const MOST_PROBES: usize = 32;

/// Whether ranges of a file can be read side by side.
fn is_splittable(storage: &dyn Storage, spec: &SourceSpec, file: &Entry) -> Result<bool> {
    Ok(spec.split
        && (spec.format == Format::Parquet
            || Codec::of(&read_head(storage, &file.path, file.length)?).is_none()))
}

/// The splits of each task: exactly `shards` tasks, or else tasks of about equal bytes.
pub fn plan_tasks(
    storage: &dyn Storage,
    spec: &SourceSpec,
    files: &[Entry],
    shards: Option<usize>,
    parallelism: usize,
    max_task_bytes: u64,
) -> Result<Vec<Vec<Split>>> {
    let mut files: Vec<&Entry> = files.iter().collect();
    files.sort_by(|a, b| a.path.cmp(&b.path));
    let mut probe = Probe { storage, spec, last: false, streak: 0 };
    match shards {
        None => balance(&files, &mut probe, parallelism.max(1) as u64, max_task_bytes.max(1)),
        Some(shards @ 1..=MOST_TASKS) if files.len() < shards => divide(&files, &mut probe, shards),
        Some(shards @ 1..=MOST_TASKS) => {
            let dealt = |first| files.iter().skip(first).step_by(shards).map(|f| Split::whole(f));
            Ok((0..shards).map(|first| dealt(first).collect()).collect())
        }
        Some(shards) => Err(usage!("shards is {shards}; expected 1 to {MOST_TASKS}.")),
    }
}

/// Tells which files split, without opening thousands of them on the driver. A wrong guess costs
/// only balance, since the first range of a compressed file reads all of it.
struct Probe<'a> {
    storage: &'a dyn Storage,
    spec: &'a SourceSpec,
    last: bool,
    streak: usize,
}

impl Probe<'_> {
    fn is_splittable(&mut self, file: &Entry) -> Result<bool> {
        if self.streak >= MOST_PROBES {
            return Ok(self.last && !file.path.ends_with(".gz"));
        }
        let found = is_splittable(self.storage, self.spec, file)?;
        self.streak = if found == self.last { self.streak + 1 } else { 1 };
        self.last = found;
        Ok(found)
    }
}

/// `total * part / parts`.
fn share(total: u64, part: u64, parts: u64) -> u64 {
    (u128::from(total) * u128::from(part) / u128::from(parts)) as u64
}

/// Gives each file a shard, and each shard left to the file whose ranges are then the largest.
fn divide(files: &[&Entry], probe: &mut Probe, shards: usize) -> Result<Vec<Vec<Split>>> {
    let mut ranges = vec![1; files.len()];
    let mut largest = BinaryHeap::new();
    for (index, file) in files.iter().enumerate() {
        if file.length > 0 && probe.is_splittable(file)? {
            largest.push((file.length, index));
        }
    }
    for _ in files.len()..shards {
        let Some((2.., index)) = largest.pop() else { break };
        ranges[index] += 1;
        largest.push((files[index].length / ranges[index], index));
    }
    let mut tasks = Vec::new();
    for (file, count) in files.iter().zip(ranges) {
        let cut = |index| share(file.length, index, count);
        let range = |index| Split { start: cut(index), end: cut(index + 1), ..Split::whole(file) };
        tasks.extend((0..count).map(|index| vec![range(index)]));
    }
    tasks.resize(shards, Vec::new());
    Ok(tasks)
}

/// Lays the files end to end and cuts that line evenly, so that parts keep the input's order.
fn balance(
    files: &[&Entry],
    probe: &mut Probe,
    parallelism: u64,
    max_task_bytes: u64,
) -> Result<Vec<Vec<Split>>> {
    let total: u64 = files.iter().map(|file| file.length + OPEN_COST).sum();
    let count = match total.div_ceil(max_task_bytes) {
        needed if needed > parallelism => needed.next_multiple_of(parallelism),
        needed => (total / LEAST_TASK_BYTES).clamp(needed, parallelism),
    };
    let count = count.clamp(1, MOST_TASKS as u64);
    let cost = if probe.spec.format == Format::Binary { ROW_COST } else { OPEN_COST };
    let total: u64 = files.iter().map(|file| file.length + cost).sum();
    let least_range = (total / count / 16).max(1);
    let mut tasks = vec![Vec::new(); count as usize];
    // Where the file at hand starts on the line.
    let mut base = 0;
    for file in files {
        base += cost;
        let task_at = |offset: u64| share(base + offset, count, total).min(count - 1);
        let cuts = (task_at(0) + 1..=task_at(file.length))
            .map(|task| share(total, task, count).saturating_sub(base))
            .filter(|cut| *cut >= least_range && cut + least_range <= file.length);
        let mut ends: Vec<u64> = cuts.collect();
        if !ends.is_empty() && !probe.is_splittable(file)? {
            ends.clear();
        }
        let mut start = 0;
        for end in ends.into_iter().chain([file.length]) {
            let middle = base + end.midpoint(start) - (cost - OPEN_COST) / 2;
            let task = share(middle, count, total).min(count - 1) as usize;
            tasks[task].push(Split { start, end, ..Split::whole(file) });
            start = end;
        }
        base += file.length;
    }
    tasks.retain(|task| !task.is_empty());
    Ok(tasks)
}

#[cfg(test)]
mod tests {
    use super::super::testing::*;
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Files of these lengths, where a negative one is compressed. Only their heads exist.
    fn plan(lengths: &[i64], shards: Option<usize>, cores: usize) -> Vec<Vec<(usize, u64, u64)>> {
        let head = |length: &i64| [if *length < 0 { gzip(b"") } else { vec![] }, vec![0; 4096]];
        let storage = Memory::new(lengths.iter().map(|length| head(length).concat()));
        let mut files = storage.entries();
        files.iter_mut().zip(lengths).for_each(|(file, size)| file.length = size.unsigned_abs());
        let index = |split: &Split| files.iter().position(|f| f.path == split.path).unwrap();
        let unsorted: Vec<Entry> = files.iter().rev().cloned().collect();
        let spec = SourceSpec::new(Format::Text);
        let tasks = plan_tasks(&storage, &spec, &unsorted, shards, cores, 128 * MIB).unwrap();
        tasks.iter().map(|task| task.iter().map(|s| (index(s), s.start, s.end)).collect()).collect()
    }

    #[test]
    fn shards_take_the_sorted_files_in_turn() {
        let expected = [vec![(0, 0, 5), (2, 0, 7), (4, 0, 9)], vec![(1, 0, 6), (3, 0, 0)]];
        assert_eq!(plan(&[5, 6, 7, 0, 9], Some(2), 8), expected);
    }

    #[test]
    fn spare_shards_divide_plain_files_and_otherwise_stay_empty() {
        let expected = [[(0, 0, 30)], [(0, 30, 60)], [(0, 60, 90)], [(1, 0, 500)], [(2, 0, 20)]];
        assert_eq!(plan(&[90, -500, 20], Some(5), 1), expected);
        assert_eq!(plan(&[-500], Some(3), 1), [vec![(0, 0, 500)], vec![], vec![]]);
    }

    #[test]
    fn a_modest_input_gets_a_task_a_core_and_a_huge_one_whole_waves() {
        assert_eq!(plan(&[10 << 20], None, 4).len(), 4);
        assert_eq!(plan(&[3000; 500], None, 4).iter().map(Vec::len).max(), Some(125));
        assert_eq!(plan(&[1000], None, 4).len(), 1);
        assert_eq!(plan(&[-10 << 20], None, 4).len(), 1);
        assert_eq!(plan(&[1100 << 20], None, 4).len(), 12);
    }

    #[test]
    fn every_plan_covers_each_byte_once_and_cuts_no_compressed_file() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut length = || (random.i64(..) >> random.u32(33..64)) * i64::from(random.u8(..4));
            let lengths: Vec<i64> =
                (0..12).map(|_| length()).filter(|l| !(-30..0).contains(l)).collect();
            let shards = random.bool().then(|| random.usize(1..40));
            let tasks = plan(&lengths, shards, random.usize(1..9));
            assert_eq!(tasks.len(), shards.unwrap_or(tasks.len()));
            let mut splits = tasks.concat();
            assert!(shards.is_some() || splits.is_sorted());
            splits.sort_unstable();
            let mut covered = vec![0; lengths.len()];
            for (file, start, end) in splits {
                assert!(start == covered[file] && (start == 0 || lengths[file] > 0));
                covered[file] = end;
            }
            assert_eq!(covered, lengths.iter().map(|l| l.unsigned_abs()).collect::<Vec<_>>());
        }
    }
}
