#![no_main]

use hcasim::fuzz::{MOST_MLX5_BYTES, mlx5_ethernet};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    hcasim_fuzz::run_within(MOST_MLX5_BYTES, mlx5_ethernet, data);
});
