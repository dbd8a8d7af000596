//! Columns and spans of time, as kubeadm prints them.

use jiff::Timestamp;

pub fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [heading.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    // A line end in a cell would forge a row.
    let cell = |(text, width): (&String, usize)| format!("{:width$}   ", text.replace(char::is_control, " "));
    rows.iter().map(|row| format!("{}\n", row.iter().zip(widths).map(cell).collect::<String>().trim_end())).collect()
}

/// The time left until `end`, in its largest whole unit.
pub fn time_left(now: Timestamp, end: Timestamp) -> String {
    let seconds = end.as_second() - now.as_second();
    let units = [(365 * 24 * 3600, 'y'), (24 * 3600, 'd'), (3600, 'h'), (60, 'm'), (1, 's')];
    units
        .iter()
        .find(|(length, _)| seconds >= *length)
        .map_or("<invalid>".into(), |(length, unit)| format!("{}{unit}", seconds / length))
}
