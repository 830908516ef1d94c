//! Taking and printing samples.

pub const SAMPLES: usize = 5;

pub fn sample(measure: impl FnMut() -> f64) -> Vec<f64> {
    std::iter::repeat_with(measure).take(SAMPLES).collect()
}

pub fn report(title: &str, unit: &str, mut samples: Vec<f64>) {
    samples.sort_by(f64::total_cmp);
    let [lowest, median, highest] = [0, samples.len() / 2, samples.len() - 1].map(|i| samples[i]);
    println!("{title:<26} {median:>8.2} {unit:<12} ({lowest:.2} to {highest:.2})");
}
