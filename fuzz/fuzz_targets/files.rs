#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| hcasim_fuzz::run(hcasim::fuzz::files, data));
