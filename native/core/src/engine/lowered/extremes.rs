//! Finds the rows whose numbers would be lost in few bits: one dwarfs the others, or they are not scaled.

use std::collections::BTreeMap;

use multiversion::multiversion;

use crate::base::tensor::Tensor;

/// A row is extreme if its largest number is two to this power times the geometric mean of the others.
const MOST_DOUBLINGS: u64 = 7;
/// So is one with a number of this size. It is a year or a pressure, whose offset dwarfs what it says.
const UNSCALED: f32 = 256.0;
/// A float's exponent and the first bits after it are nearly its logarithm, in these units.
const DOUBLING: u64 = 1 << 3;
/// The logarithms of so many numbers fit 32 bits.
const AT_ONCE: usize = 1 << 20;

/// The logarithms of a row's numbers, but for its zeros.
#[derive(Clone, Copy, Default)]
struct Sizes {
    largest: u64,
    sum: u64,
    count: u64,
}

/// For each size that the first axis has among the tensors, the extreme items along it.
pub fn find(raw_data: &[Tensor]) -> BTreeMap<usize, Vec<usize>> {
    let mut by_rows = BTreeMap::<usize, Vec<Sizes>>::new();
    for (values, rows) in
        raw_data.iter().filter_map(|own| Some((own.floats()?, *own.shape.first()?)))
    {
        if !values.is_empty() {
            add(by_rows.entry(rows).or_insert_with(|| vec![Sizes::default(); rows]), values);
        }
    }
    let is_extreme = |Sizes { largest, sum, count }: Sizes| {
        largest >= logarithm(UNSCALED).into()
            || count > 1 && largest * count - sum > MOST_DOUBLINGS * DOUBLING * (count - 1)
    };
    let extremes = |(rows, all): (usize, Vec<Sizes>)| {
        (rows, Vec::from_iter((0..rows).filter(|row| is_extreme(all[*row]))))
    };
    by_rows.into_iter().map(extremes).filter(|(_, found)| !found.is_empty()).collect()
}

#[inline(always)]
fn logarithm(value: f32) -> u32 {
    value.to_bits() << 1 >> 21
}

#[multiversion(targets("x86_64+avx2"))]
fn add(rows: &mut [Sizes], values: &[f32]) {
    let width = values.len() / rows.len();
    for (sizes, row) in rows.iter_mut().zip(values.chunks(width)) {
        for part in row.chunks(AT_ONCE) {
            let (mut largest, mut sum, mut count) = (0, 0, 0);
            for value in part {
                let logarithm = logarithm(*value);
                (largest, sum, count) =
                    (logarithm.max(largest), sum + logarithm, count + u32::from(logarithm > 0));
            }
            sizes.largest = sizes.largest.max(largest.into());
            sizes.sum += u64::from(sum);
            sizes.count += u64::from(count);
        }
    }
}
