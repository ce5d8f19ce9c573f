//! Subnormal floats count as zero in TensorFlow's threads, and are very slow where they do not.
#![allow(unsafe_code)]

use std::arch::asm;

/// Runs `call`, which should be foreign code, with subnormals as zero. The thread then gets its
/// own mode back, which Java's arithmetic depends on, whatever `call` did to it.
pub(super) fn as_zero<T>(call: impl FnOnce() -> T) -> T {
    struct Restore(Mode);
    impl Drop for Restore {
        fn drop(&mut self) {
            set(self.0);
        }
    }
    let before = Restore(get());
    set(before.0 | AS_ZERO);
    call()
}

#[cfg(target_arch = "x86_64")]
type Mode = u32;
/// MXCSR's bits for results and for operands.
#[cfg(target_arch = "x86_64")]
const AS_ZERO: Mode = 1 << 15 | 1 << 6;

#[cfg(target_arch = "x86_64")]
fn get() -> Mode {
    let mut mode = 0;
    // SAFETY: this stores four bytes, in `mode`.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack)) };
    mode
}

#[cfg(target_arch = "x86_64")]
fn set(mode: Mode) {
    // SAFETY: the mode is valid, and no Rust code computes with floats while it is changed.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
}

#[cfg(target_arch = "aarch64")]
type Mode = u64;
/// FPCR's one bit for both.
#[cfg(target_arch = "aarch64")]
const AS_ZERO: Mode = 1 << 24;

#[cfg(target_arch = "aarch64")]
fn get() -> Mode {
    let mode;
    // SAFETY: this only reads a register.
    unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack)) };
    mode
}

#[cfg(target_arch = "aarch64")]
fn set(mode: Mode) {
    // SAFETY: the mode is valid, and no Rust code computes with floats while it is changed.
    unsafe { asm!("msr fpcr, {}", in(reg) mode, options(nostack)) };
}
