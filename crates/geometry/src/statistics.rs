//! Summary statistics. Each function returns NaN for an empty input.

/// The arithmetic mean of `values`.
pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The root mean square of `values`.
pub fn compute_root_mean_square(values: impl IntoIterator<Item = f64>) -> f64 {
    let squares: Vec<f64> = values.into_iter().map(|value| value * value).collect();
    mean(&squares).sqrt()
}

/// The population standard deviation of `values`.
pub fn compute_standard_deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    compute_root_mean_square(values.iter().map(|value| value - mean))
}

/// The median of `values`. For an even count, the upper of the two central values.
pub fn compute_median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The maximum absolute value of `values`, or NaN if any value is NaN.
pub fn find_max_abs(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_match_known_values() {
        let values = [9.0, 4.0, 2.0, 4.0, 5.0, 4.0, 7.0, 5.0];
        assert_eq!(mean(&values), 5.0);
        assert_eq!(compute_standard_deviation(&values), 2.0);
        assert_eq!(compute_median(&values), 5.0);
        assert_eq!(compute_root_mean_square([1.0, -7.0]), 5.0);
        assert_eq!(find_max_abs([1.0, -7.0]), 7.0);
    }

    #[test]
    fn empty_input_returns_nan() {
        assert!(mean(&[]).is_nan());
        assert!(compute_median(&[]).is_nan());
        assert!(find_max_abs([]).is_nan());
    }

    #[test]
    fn max_abs_propagates_nan() {
        assert!(find_max_abs([1.0, -f64::NAN, 2.0]).is_nan());
    }
}
