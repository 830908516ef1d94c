//! Taking and printing samples.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::hint::black_box;
use std::time::Instant;

pub const SAMPLES: usize = 5;

pub fn sample<T>(measure: impl FnMut() -> T) -> Vec<T> {
    std::iter::repeat_with(measure).take(SAMPLES).collect()
}

/// The lowest, the median and the highest.
pub fn spread(mut samples: Vec<f64>) -> [f64; 3] {
    samples.sort_by(f64::total_cmp);
    [0, samples.len() / 2, samples.len() - 1].map(|i| samples[i])
}

pub fn report(title: &str, unit: &str, samples: Vec<f64>) {
    let [lowest, median, highest] = spread(samples);
    let digits = if median < 0.1 { 4 } else { 2 };
    println!(
        "{title:<44} {median:>9.digits$} {unit:<12} ({lowest:.digits$} to {highest:.digits$})"
    );
}

/// Prints a figure and its peer's, and the ratio within each pair of samples.
pub fn compare(title: &str, unit: &str, peer: &str, pairs: &[[f64; 2]]) {
    let column = |figure: fn(&[f64; 2]) -> f64| pairs.iter().map(figure).collect();
    report(title, unit, column(|[own, _]| *own));
    report(&format!("  {peer}"), unit, column(|[_, other]| *other));
    report("  ratio", "", column(|[own, other]| own / other));
}

/// Runs the parts that the command line names, or all.
pub fn run(parts: &[(&str, &dyn Fn())]) {
    let named = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    println!("Median (lowest to highest) of {SAMPLES} samples\n");
    for (name, part) in parts {
        if named.is_empty() || named.iter().any(|word| word == name) {
            part();
            println!();
        }
    }
}

/// GB/s. As perftest does, this copies one page-aligned buffer to one other again and again.
pub fn memcpy(size: u32, iterations: u32) -> f64 {
    let len = size as usize;
    let mut buffers = [1_u8, 2].map(|byte| vec![byte; len + 4096]);
    let [source, destination] = buffers.each_mut().map(|buffer| {
        let skip = buffer.as_ptr().align_offset(4096);
        &mut buffer[skip..][..len]
    });
    let began = Instant::now();
    for _ in 0..iterations {
        black_box(&mut *destination).copy_from_slice(black_box(source));
    }
    f64::from(size) * f64::from(iterations) / began.elapsed().as_secs_f64() / 1e9
}
