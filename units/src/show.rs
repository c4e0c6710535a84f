//! Measured quantities as people read them.

/// Three significant digits, or more if they stand before the point.
fn rounded(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().take_while(|bound| value.abs() < **bound).count();
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').to_owned() }
}

fn scaled(value: f64, units: &[&str]) -> String {
    let thousands = (1..units.len()).take_while(|power| value >= 1000_f64.powi(*power as i32)).count();
    format!("{}{}", rounded(value / 1000_f64.powi(thousands as i32)), units[thousands])
}

pub fn milliseconds(ms: f64) -> String {
    scaled(ms, &[" ms", " s"])
}

pub fn bytes(count: f64) -> String {
    scaled(count, &[" B", " kB", " MB", " GB", " TB"])
}

pub fn bandwidth(bits_per_s: f64) -> String {
    scaled(bits_per_s, &[" bit/s", " kbit/s", " Mbit/s", " Gbit/s"])
}

pub fn short_count(count: f64) -> String {
    scaled(count, &["", "k", "M", "G"])
}

pub fn percent(share: f64) -> String {
    rounded(share * 100.0) + "%"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_the_unit_that_fits() {
        assert_eq!(
            [0.0, 0.25, 52.48, 100.0, 2500.0].map(milliseconds),
            ["0 ms", "0.25 ms", "52.5 ms", "100 ms", "2.5 s"]
        );
        assert_eq!((bytes(1_234_567.0), percent(0.8)), ("1.23 MB".to_owned(), "80%".to_owned()));
    }
}
