//! The memory of a run's tensors.
//!
//! ONNX Runtime's arena is shared by a session's callers, so memory that is in one core's cache is
//! next written by another. With no arena, each run faults its large tensors in again. So we give
//! it an allocator that keeps a set of spare blocks for each caller, up to a limit.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::{mem, ptr};

use ort_sys::{OrtAllocator, OrtApi, OrtEnv, OrtMemoryInfo};

use super::library::check;

/// The room before a block's bytes, which keeps them as aligned as the library's own.
const HEADER_BYTES: usize = 64;
/// The first version of the C API whose allocators have `reserve`, and no later function.
const ALLOCATOR_VERSION: u32 = 18;
/// The most that a caller keeps between runs. A run that needs more takes long enough to fault it in.
const MOST_SPARE_BYTES: usize = 256 << 20;
/// A block that so many runs have not used is freed.
const MOST_IDLE_RUNS: usize = 64;
/// The pages of such a block go back to the system, if it has a megabyte or more.
const LEAST_RETURNED_CLASS: u32 = 20;
const LARGEST_PAGE: usize = 64 << 10;

/// `OrtAllocator`, then our own field. The library's heap reports a lack of memory by a C++
/// exception, which must pass through us: its callers do not check for null.
#[repr(C)]
struct Allocator {
    version: u32,
    allocate: unsafe extern "C-unwind" fn(*mut Allocator, usize) -> *mut c_void,
    free: unsafe extern "C-unwind" fn(*mut Allocator, *mut c_void),
    info: unsafe extern "C-unwind" fn(*const Allocator) -> *const OrtMemoryInfo,
    reserve: unsafe extern "C-unwind" fn(*mut Allocator, usize) -> *mut c_void,
    /// The library's plain allocator, which lives for good and has the functions alone.
    heap: *mut Allocator,
}

/// Offers our allocator to the sessions of `environment`, for good.
///
/// # Safety
/// `environment` is live, and of `api`.
pub(super) unsafe fn register(api: &OrtApi, environment: *mut OrtEnv) -> Result<(), String> {
    let mut heap = ptr::null_mut();
    // SAFETY: `Allocator` starts as `OrtAllocator` does, and is never freed.
    unsafe {
        check(api, (api.GetAllocatorWithDefaultOptions)(&mut heap))?;
        let (version, heap) = (ALLOCATOR_VERSION, heap.cast());
        let ours = Box::new(Allocator { version, allocate, free, info, reserve, heap });
        check(api, (api.RegisterAllocator)(environment, Box::into_raw(ours).cast::<OrtAllocator>()))
    }
}

struct Header {
    heap: *mut Allocator,
    /// The block holds 2 to this power bytes, and may be used again. Weights have no class.
    class: Option<u32>,
    /// Whether it lies among the spares.
    is_spare: bool,
}

/// The owner of a header and the bytes after it.
struct Block(*mut Header);

// SAFETY: the heap takes a block back on any thread.
unsafe impl Send for Block {}

impl Block {
    /// # Safety
    /// `heap` is the library's plain allocator.
    unsafe fn new(heap: *mut Allocator, bytes: usize, class: Option<u32>) -> Self {
        // No heap has half the address space, and its own additions must not overflow.
        let bytes = bytes.min(usize::MAX / 2) + HEADER_BYTES;
        // SAFETY: the heap gives aligned memory of that size, or throws.
        unsafe {
            let header = ((*heap).allocate)(heap, bytes).cast::<Header>();
            header.write(Header { heap, class, is_spare: false });
            Self(header)
        }
    }

    fn into_bytes(self) -> *mut c_void {
        // SAFETY: the block is ours.
        unsafe { (*self.0).is_spare = false };
        mem::ManuallyDrop::new(self).0.wrapping_byte_add(HEADER_BYTES).cast()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block is ours, and its header names the heap that it came from.
        unsafe {
            let Header { heap, class, is_spare } = *self.0;
            // The heap would keep these pages, and cut them up so that the next such block needs others.
            if let Some(class) = class.filter(|class| is_spare && *class >= LEAST_RETURNED_CLASS) {
                let pages = (self.0 as usize + HEADER_BYTES).next_multiple_of(LARGEST_PAGE);
                libc::madvise(pages as _, (1 << class) - LARGEST_PAGE, libc::MADV_DONTNEED);
            }
            ((*heap).free)(heap, self.0.cast());
        }
    }
}

/// The blocks that a caller keeps between runs.
struct Spares<B = Block> {
    /// Each with the run that freed it. The last of a class is the likeliest to be in cache.
    by_class: Vec<Vec<(B, usize)>>,
    bytes: usize,
    run: usize,
}

impl<B> Spares<B> {
    fn new() -> Self {
        Self { by_class: (0..usize::BITS).map(|_| Vec::new()).collect(), bytes: 0, run: 0 }
    }

    fn take(&mut self, class: u32) -> Option<B> {
        let (block, _) = self.by_class[class as usize].pop()?;
        self.bytes -= 1 << class;
        Some(block)
    }

    fn put(&mut self, class: u32, block: B) {
        self.by_class[class as usize].push((block, self.run));
        self.bytes += 1 << class;
    }

    /// Frees the idle blocks, and then the largest, until the rest are within the limit.
    fn end_run(&mut self) {
        let is_full = self.bytes > MOST_SPARE_BYTES;
        if is_full || self.run.is_multiple_of(MOST_IDLE_RUNS) {
            let oldest = self.run.saturating_sub(if is_full { 0 } else { MOST_IDLE_RUNS });
            self.bytes = 0;
            for (class, blocks) in self.by_class.iter_mut().enumerate() {
                blocks.retain(|(_, run)| *run >= oldest);
                blocks.truncate((MOST_SPARE_BYTES - self.bytes) >> class);
                self.bytes += blocks.len() << class;
            }
        }
        self.run += 1;
    }
}

thread_local! {
    /// Those of the run that this thread is in.
    static SPARES: RefCell<Option<Spares>> = const { RefCell::new(None) };
}

/// The spare blocks of a session's callers. There are as many sets as have been used at once.
#[derive(Default)]
pub(super) struct Buffers(Mutex<Vec<(ThreadId, Spares)>>);

impl Buffers {
    /// Runs `run` with a set of spare blocks: this thread's last, if no other has taken it.
    pub fn lend<T>(&self, run: impl FnOnce() -> T) -> T {
        let idle = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let caller = thread::current().id();
        SPARES.set(Some({
            let mut idle = idle();
            match idle.iter().position(|(last, _)| *last == caller) {
                Some(at) => idle.remove(at).1,
                // The one that has lain idle longest is the least likely to be missed.
                None if !idle.is_empty() => idle.remove(0).1,
                None => Spares::new(),
            }
        }));
        let result = run();
        if let Some(mut spares) = SPARES.take() {
            spares.end_run();
            idle().push((caller, spares));
        }
        result
    }
}

/// Applies `change` to the spare blocks, if this thread is in a run.
fn with_spares<T>(change: impl FnOnce(&mut Spares) -> T) -> Option<T> {
    SPARES.try_with(|spares| spares.borrow_mut().as_mut().map(change)).ok().flatten()
}

unsafe extern "C-unwind" fn allocate(this: *mut Allocator, bytes: usize) -> *mut c_void {
    let class = bytes.checked_next_power_of_two().map(usize::ilog2);
    // SAFETY: the library calls this on the allocator that `register` gave it.
    unsafe {
        match class.and_then(|class| Some((class, with_spares(|all| all.take(class))?))) {
            Some((_, Some(spare))) => spare.into_bytes(),
            Some((class, None)) => Block::new((*this).heap, 1 << class, Some(class)).into_bytes(),
            None => reserve(this, bytes),
        }
    }
}

unsafe extern "C-unwind" fn reserve(this: *mut Allocator, bytes: usize) -> *mut c_void {
    // SAFETY: the library calls this on the allocator that `register` gave it.
    unsafe { Block::new((*this).heap, bytes, None).into_bytes() }
}

unsafe extern "C-unwind" fn free(_: *mut Allocator, bytes: *mut c_void) {
    if bytes.is_null() {
        return;
    }
    let block = Block(bytes.wrapping_byte_sub(HEADER_BYTES).cast());
    // SAFETY: the library frees only what we gave it, and a header lies before that.
    if let Some(class) = unsafe { (*block.0).class } {
        with_spares(|spares| {
            // SAFETY: the block is ours again.
            unsafe { (*block.0).is_spare = true };
            spares.put(class, block);
        });
    }
}

unsafe extern "C-unwind" fn info(this: *const Allocator) -> *const OrtMemoryInfo {
    // SAFETY: the library calls this on the allocator that `register` gave it.
    unsafe { ((*(*this).heap).info)((*this).heap) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a run that needs a block of each of `classes` at once; gives how many were new.
    fn run(spares: &mut Spares<()>, classes: &[u32]) -> usize {
        let new = classes.iter().filter(|class| spares.take(**class).is_none()).count();
        classes.iter().for_each(|class| spares.put(*class, ()));
        spares.end_run();
        new
    }

    #[test]
    fn blocks_in_use_are_kept_and_idle_ones_freed() {
        let mut spares = Spares::new();
        run(&mut spares, &[10, 10, 12, 26]);
        let new: usize = (0..200).map(|at| run(&mut spares, &[10, 10 + 2 * (at % 2)])).sum();
        assert_eq!((new, spares.bytes), (0, 2 * 1024 + 4096));
    }

    #[test]
    fn a_huge_run_leaves_only_its_small_blocks() {
        let mut spares = Spares::new();
        run(&mut spares, &[20, 27, 27, 30]);
        assert_eq!(spares.bytes, (1 << 20) + (1 << 27));
    }
}
