use std::fmt::Display;

/// Measurements by row and column, in the order in which they were first made.
#[derive(Default)]
pub struct Figures(Vec<Measurement>);

struct Measurement {
    row: String,
    column: String,
    value: f64,
}

impl Figures {
    pub fn add<'a>(&mut self, row: impl Display, values: impl IntoIterator<Item = (&'a str, f64)>) {
        let mut line = format!("{row}:");
        for (column, value) in values {
            line += &format!("  {column} = {}", number(value));
            self.0.push(Measurement { row: row.to_string(), column: column.into(), value });
        }
        eprintln!("{line}");
    }

    pub fn median(&self, row: impl Display, column: &str) -> Option<f64> {
        let row = row.to_string();
        let cell = self.0.iter().filter(|made| made.row == row && made.column == column);
        let mut values: Vec<_> = cell.map(|made| made.value).collect();
        values.sort_by(f64::total_cmp);
        Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
    }

    /// Prints the medians as a Markdown table.
    pub fn print(&self, title: &str) {
        let columns = self.distinct(|made| &made.column);
        println!("\n### {title}\n\n| | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
        for row in self.distinct(|made| &made.row) {
            let cell = |column: &&str| self.median(row, column).map(number).unwrap_or_default();
            println!("| {row} | {} |", columns.iter().map(cell).collect::<Vec<_>>().join(" | "));
        }
    }

    fn distinct(&self, name: fn(&Measurement) -> &str) -> Vec<&str> {
        let mut names = Vec::new();
        for name in self.0.iter().map(name) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }
}

/// With about as many digits as a measurement can claim.
pub fn number(value: f64) -> String {
    let decimals = match value.abs() {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}")
}

pub fn megabytes(bytes: u64) -> f64 {
    bytes as f64 / 1e6
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_the_median_of_its_own_measurements() {
        let mut figures = Figures::default();
        for value in [9.0, 1.0, 2.0] {
            figures.add("odd", [("x", value), ("y", 100.0)]);
        }
        figures.add("even", [("x", 1.0), ("x", 4.0)]);
        assert_eq!(figures.median("odd", "x"), Some(2.0));
        assert_eq!(figures.median("even", "x"), Some(2.5));
        assert_eq!(figures.median("even", "y"), None);
    }
}
