//! One line of the table, which is Markdown with aligned columns.

/// A measured value, and the most or the least that it may be.
#[derive(Debug)]
pub(crate) struct Row {
    what: String,
    /// `None` if it could not be measured here.
    value: Option<f64>,
    unit: &'static str,
    limit: Option<f64>,
    is_least: bool,
    note: String,
}

impl Row {
    pub(crate) fn new(what: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self {
            what: what.into(),
            value: Some(value),
            unit,
            limit: None,
            is_least: false,
            note: String::new(),
        }
    }

    pub(crate) fn skipped(what: impl Into<String>, why: String) -> Self {
        Self { what: what.into(), value: None, unit: "", limit: None, is_least: false, note: why }
    }

    pub(crate) fn at_most(self, limit: impl Into<Option<f64>>) -> Self {
        Self { limit: limit.into(), ..self }
    }

    pub(crate) fn at_least(self, limit: f64) -> Self {
        Self { limit: Some(limit), is_least: true, ..self }
    }

    /// Puts `first` in front of its note.
    pub(crate) fn after_note(self, first: &str) -> Self {
        Self { note: format!("{first}; {}", self.note), ..self }
    }

    pub(crate) fn note(self, note: String) -> Self {
        Self { note, ..self }
    }

    pub(crate) fn is_missed(&self) -> bool {
        self.value.zip(self.limit).is_some_and(|(value, limit)| {
            value.is_nan() || if self.is_least { value < limit } else { value > limit }
        })
    }

    pub(crate) fn line(&self, figure: &str) -> String {
        let value = self.value.map(|it| format!("{} {}", number(it), self.unit));
        let limit = self
            .limit
            .map(|it| format!("{}{it} {}", if self.is_least { ">=" } else { "" }, self.unit));
        let verdict = match (&value, &limit) {
            (None, _) => "skipped",
            (_, None) => "",
            _ if self.is_missed() => "MISSED",
            _ => "ok",
        };
        let (value, limit) = (value.unwrap_or_default(), limit.unwrap_or_default());
        cells([figure, &self.what, value.trim(), limit.trim(), verdict, &self.note])
    }
}

pub(crate) fn header() -> String {
    let titles = cells(["Name", "Figure", "Measured", "Limit", "Verdict", "Detail"]);
    format!("{titles}\n{}", cells(["---", "---", "--:", "--:", "---", "---"]))
}

fn cells([name, what, value, limit, verdict, note]: [&str; 6]) -> String {
    format!("| {name:11} | {what:46} | {value:>10} | {limit:>7} | {verdict:7} | {note} |")
}

/// At least three significant digits.
pub(crate) fn number(value: f64) -> String {
    let decimals = if value == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 5.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_the_limit() {
        let _watchdog = tagwire_testkit::watchdog();
        for (value, verdict) in [(1.2, "| ok "), (1.201, "| MISSED "), (f64::NAN, "| MISSED ")] {
            let line = Row::new("ratio", value, "x").at_most(1.2).line("name");
            assert!(line.contains(verdict), "{line}");
        }
        let is_missed = |value| Row::new("speed-up", value, "x").at_least(2.0).is_missed();
        assert_eq!([2.0, 1.99, f64::NAN].map(is_missed), [false, true, true]);
        assert!(!Row::new("time", 1e9, "ns").is_missed());
        assert!(Row::skipped("count", "no tool".into()).line("name").contains("| skipped "));
    }
}
