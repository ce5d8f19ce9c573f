//! Any text is a feed or fetch spec or is refused, with no panic and no overflow of the stack.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = tfscore_core::base::spec::parse(text, &tfscore_fuzz::limits());
});
